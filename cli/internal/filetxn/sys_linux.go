package filetxn

import (
	"errors"

	"golang.org/x/sys/unix"
)

type renameFlags = uint

const (
	renameNoReplace = unix.RENAME_NOREPLACE
	renameExchange  = unix.RENAME_EXCHANGE
)

var renameAt = unix.Renameat2

func modeOf(stat *unix.Stat_t) uint32 { return stat.Mode }

// hasWriter reports whether a program has a file open or mapped for writing. The kernel then refuses a read lease.
func hasWriter(path string) bool {
	file, err := open(path)
	if err != nil {
		return false
	}
	defer file.Close() // That ends the lease.
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return errors.Is(err, unix.EAGAIN)
}
