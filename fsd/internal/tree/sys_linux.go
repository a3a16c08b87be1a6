package tree

import (
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// toSearch opens a folder that may be passed through but not listed.
const toSearch = unix.O_PATH

var renameFlags = map[files.Rename]uint{
	files.Rename_replace: 0, files.Rename_keep: unix.RENAME_NOREPLACE, files.Rename_exchange: unix.RENAME_EXCHANGE,
}

const getOpenFileLock, setOpenFileLock = unix.F_OFD_GETLK, unix.F_OFD_SETLK

var rename = unix.Renameat2

// Device returns the file's file system.
func (s *Stat) Device() uint64 { return s.Dev }

// Bits returns the file's kind and permissions.
func (s *Stat) Bits() uint32 { return s.Mode }
