package share

import (
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// openToSearch opens a folder that may be passed through but not listed.
const openToSearch = unix.O_PATH

var renameFlags = map[files.Rename]uint{
	files.Rename_replace: 0, files.Rename_keep: unix.RENAME_NOREPLACE, files.Rename_exchange: unix.RENAME_EXCHANGE,
}

var rename = unix.Renameat2

func device(stat *unix.Stat_t) uint64 { return stat.Dev }

func mode(stat *unix.Stat_t) uint32 { return stat.Mode }
