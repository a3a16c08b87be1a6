package share

import (
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

const openToSearch = unix.O_RDONLY

var renameFlags = map[files.Rename]uint32{
	files.Rename_replace: 0, files.Rename_keep: unix.RENAME_EXCL, files.Rename_exchange: unix.RENAME_SWAP,
}

var rename = unix.RenameatxNp

func device(stat *unix.Stat_t) uint64 { return uint64(stat.Dev) }

func mode(stat *unix.Stat_t) uint32 { return uint32(stat.Mode) }

func setTimes(fd int, times [2]unix.Timespec) error {
	return unix.Futimes(fd, []unix.Timeval{unix.NsecToTimeval(times[0].Nano()), unix.NsecToTimeval(times[1].Nano())})
}
