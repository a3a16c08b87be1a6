package filelocks

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/internal/lockset"
	"quoll/schemas/files"
)

// This file has a lock in the words of the kernel and of fsd.

var (
	lockTypes = map[uint32]lockset.Type{
		syscall.F_UNLCK: lockset.Unlocked,
		syscall.F_RDLCK: lockset.Shared,
		syscall.F_WRLCK: lockset.Exclusive,
	}
	kernelLockTypes = [...]uint32{
		lockset.Unlocked:  syscall.F_UNLCK,
		lockset.Shared:    syscall.F_RDLCK,
		lockset.Exclusive: syscall.F_WRLCK,
	}
)

// NewRequest returns what the kernel asks, with no Host.
func NewRequest(open fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32) Request {
	return Request{
		Lock:  lockset.Lock{Type: lockTypes[lk.Typ], Start: lk.Start, End: lk.End},
		Flock: flags&fuse.LK_FLOCK != 0,
		Owner: owner,
		PID:   lk.Pid,
		Open:  open,
	}
}

// ForKernel returns the answer to a test.
func ForKernel(lock lockset.Lock, pid uint32) fuse.FileLock {
	return fuse.FileLock{Typ: kernelLockTypes[lock.Type], Start: lock.Start, End: lock.End, Pid: pid}
}

// Encode fills in a request to fsd.
func (r HostRequest) Encode(message files.Lock) {
	message.SetType(files.LockType(r.Type))
	message.SetStart(r.Start)
	message.SetEnd(r.End)
	message.SetFlock(r.Flock)
}
