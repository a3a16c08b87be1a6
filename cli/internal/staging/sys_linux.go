package staging

import (
	"errors"

	"golang.org/x/sys/unix"
)

type renameFlags = uint

const renameNoReplace, renameExchange = unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE

var renameAt = unix.Renameat2

func modeOf(stat *unix.Stat_t) uint32 { return stat.Mode }

// hasWriter reports whether the kernel refuses a lease on a file, as it does if a program has it open or mapped for writing.
func hasWriter(path string) bool {
	file, err := open(path)
	if err != nil {
		return false
	}
	defer file.Close() // That ends the lease.
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return errors.Is(err, unix.EAGAIN)
}
