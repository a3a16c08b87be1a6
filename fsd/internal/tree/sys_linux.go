package tree

import (
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// searchOnly opens a directory that may be passed through but not listed.
const searchOnly = unix.O_PATH

var renameFlags = map[files.Rename]uint{
	files.Rename_replace: 0, files.Rename_keep: unix.RENAME_NOREPLACE, files.Rename_exchange: unix.RENAME_EXCHANGE,
}

const getOpenFileLock, setOpenFileLock = unix.F_OFD_GETLK, unix.F_OFD_SETLK

var rename = unix.Renameat2

// Device returns the number of the device that holds the file.
func (s *Stat) Device() uint64 { return s.Dev }

// FullMode returns the file's kind and permissions.
func (s *Stat) FullMode() uint32 { return s.Mode }
