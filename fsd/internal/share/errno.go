package share

import (
	"errors"

	"golang.org/x/sys/unix"
)

// linuxErrnos has the errors that the guest may be sent, with their numbers in Linux. macOS numbers some differently.
var linuxErrnos = map[unix.Errno]uint16{
	unix.EPERM:        1,
	unix.ENOENT:       2,
	unix.EIO:          5,
	unix.EBADF:        9,
	unix.EAGAIN:       11,
	unix.ENOMEM:       12,
	unix.EACCES:       13,
	unix.EBUSY:        16,
	unix.EEXIST:       17,
	unix.EXDEV:        18,
	unix.ENOTDIR:      20,
	unix.EISDIR:       21,
	unix.EINVAL:       22,
	unix.ENFILE:       23,
	unix.EMFILE:       24,
	unix.ETXTBSY:      26,
	unix.EFBIG:        27,
	unix.ENOSPC:       28,
	unix.EROFS:        30,
	unix.EMLINK:       31,
	unix.ENAMETOOLONG: 36,
	unix.ENOLCK:       37,
	unix.ENOTEMPTY:    39,
	unix.ELOOP:        40,
	unix.EOPNOTSUPP:   95,
	unix.ESTALE:       116,
	unix.EDQUOT:       122,
}

// linuxErrno returns zero for nil, and EIO for any error that is not in linuxErrnos.
func linuxErrno(err error) uint16 {
	if err == nil {
		return 0
	}
	errno, _ := errors.AsType[unix.Errno](err)
	if number, known := linuxErrnos[errno]; known {
		return number
	}
	return linuxErrnos[unix.EIO]
}
