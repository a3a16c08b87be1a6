package tree

import (
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

const searchOnly = unix.O_RDONLY

// keepAccessTime does nothing, since macOS has no such flag.
const keepAccessTime = 0

var renameFlags = map[files.Rename]uint32{
	files.Rename_replace: 0, files.Rename_keep: unix.RENAME_EXCL, files.Rename_exchange: unix.RENAME_SWAP,
}

// These are F_OFD_GETLK and F_OFD_SETLK of XNU's sys/fcntl.h, which x/sys lacks. They have never been run.
const getOpenFileLock, setOpenFileLock = 92, 90

var rename = unix.RenameatxNp

// Device returns the number of the device that holds the file.
func (s *Stat) Device() uint64 { return uint64(s.Dev) }

// FullMode returns the file's kind and permissions.
func (s *Stat) FullMode() uint32 { return uint32(s.Mode) }

// SetTimes sets an open file's atime and mtime.
func SetTimes(fd int, times [2]unix.Timespec) error {
	return unix.Futimes(fd, []unix.Timeval{unix.NsecToTimeval(times[0].Nano()), unix.NsecToTimeval(times[1].Nano())})
}

// Allocate fails, since macOS has no fallocate. The guest's C library then writes instead.
func Allocate(int, uint32, int64, int64) error { return unix.EOPNOTSUPP }
