package tree

import (
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// searchOnly opens a directory that may be passed through but not listed.
const searchOnly = unix.O_PATH

// keepAccessTime opens a file so that reading it changes none of its times.
const keepAccessTime = unix.O_NOATIME

var renameFlags = map[files.Rename]uint{
	files.Rename_replace: 0, files.Rename_keep: unix.RENAME_NOREPLACE, files.Rename_exchange: unix.RENAME_EXCHANGE,
}

const getOpenFileLock, setOpenFileLock = unix.F_OFD_GETLK, unix.F_OFD_SETLK

var rename = unix.Renameat2

// Device returns the number of the device that holds the file.
func (s *Stat) Device() uint64 { return s.Dev }

// FullMode returns the file's kind and permissions.
func (s *Stat) FullMode() uint32 { return s.Mode }

// Allocate is fallocate, for the modes that fsd's jail allows.
func Allocate(fd int, mode uint32, offset, length int64) error {
	switch mode {
	case 0, KeepSize, PunchHole | KeepSize, ZeroRange, ZeroRange | KeepSize:
		return unix.Fallocate(fd, mode, offset, length)
	default:
		return unix.EOPNOTSUPP
	}
}
