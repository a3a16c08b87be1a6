package filetxn

import "golang.org/x/sys/unix"

type renameFlags = uint32

const (
	renameNoReplace = unix.RENAME_EXCL
	renameExchange  = unix.RENAME_SWAP
)

var renameAt = unix.RenameatxNp

func modeOf(stat *unix.Stat_t) uint32 { return uint32(stat.Mode) }

// hasWriter cannot tell, since macOS has no leases.
func hasWriter(string) bool { return false }
