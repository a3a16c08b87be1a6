// Package ledger adds lines to a file in each of the ways that are safe beside other writers. The soak's
// guests and its host both use it.
package ledger

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// Methods are an append, and a write at the file's end under each kind of lock. The last two exclude each other.
var Methods = []string{"append", "flock", "posix", "ofd"}

// Add returns nil only if the file has taken the whole line.
func Add(path, method, line string) error {
	flags := unix.O_RDWR | unix.O_CREAT | unix.O_CLOEXEC
	if method == "append" {
		flags |= unix.O_APPEND
	}
	fd, err := unix.Open(path, flags, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(add(fd, method, line), unix.Close(fd))
}

func add(fd int, method, line string) error {
	err := lock(fd, method)
	for errors.Is(err, unix.EINTR) {
		err = lock(fd, method)
	}
	if err != nil {
		return err
	}
	if _, err := unix.Seek(fd, 0, io.SeekEnd); err != nil {
		return err
	}
	written, err := unix.Write(fd, []byte(line))
	if err == nil && written < len(line) {
		return io.ErrShortWrite
	}
	return err
}

func lock(fd int, method string) error {
	switch method {
	case "flock":
		return unix.Flock(fd, unix.LOCK_EX)
	case "posix":
		return unix.FcntlFlock(uintptr(fd), unix.F_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK})
	case "ofd":
		return unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK})
	default:
		return nil
	}
}
