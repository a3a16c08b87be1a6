package fusemount

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// IsUnpacking reports whether a file is opened as tar and cp open theirs: for a few large writes, and no lock.
func IsUnpacking(flags uint32) bool {
	return flags&(syscall.O_EXCL|syscall.O_ACCMODE) == syscall.O_EXCL|syscall.O_WRONLY
}

// OpenFlags returns the FOPEN flags that say how the kernel is to treat a file that is opened on the host.
func OpenFlags(flags uint32, hasBeenLocked bool) uint32 {
	access := flags & syscall.O_ACCMODE
	switch {
	case access == syscall.O_WRONLY || access != syscall.O_RDONLY && flags&syscall.O_APPEND != 0:
		// Through its cache, the kernel would cut an append in two at the end of a page. O_APPEND can be set later.
		return fuse.FOPEN_DIRECT_IO
	case access == syscall.O_RDONLY && !hasBeenLocked:
		// Being told of each close would slow every read, for the few files that are ever locked.
		return fuse.FOPEN_NOFLUSH
	}
	return 0
}
