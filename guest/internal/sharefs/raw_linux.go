package sharefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/internal/lockset"
)

// detailed passes on the parts of requests that the library keeps from a node.
type detailed struct {
	fuse.RawFileSystem
	share *share
}

// Writev marks an append by inverting its offset, which is only where the kernel last saw the file end.
func (d detailed) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	if in.Flags&syscall.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0 {
		in.Offset = ^in.Offset
	}
	return d.RawFileSystem.Writev(cancel, in, data)
}

// Flush follows each close, which ends the process's byte-range locks on that file. It has nothing else to
// do, since every write goes to fsd at once.
func (d detailed) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if !d.share.sharesLocks {
		return fuse.ENOSYS
	}
	all := fuse.FileLock{Typ: syscall.F_UNLCK, End: lockset.MaxOffset}
	return d.SetLk(cancel, &fuse.LkIn{InHeader: in.InHeader, Fh: in.Fh, Owner: in.LockOwner, Lk: all})
}

// callerOf returns the id of the thread that made a request, or zero if the kernel itself did.
func callerOf(ctx context.Context) uint32 {
	if caller, ok := fuse.FromContext(ctx); ok {
		return caller.Pid
	}
	return 0
}
