package sharefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/filelocks"
	"quoll/guest/internal/fsdclient"
	"quoll/internal/lockset"
	"quoll/schemas/files"
)

// This file passes the kernel's lock requests to package filelocks, and that package's requests to fsd.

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

func newLockRequest(open fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32) filelocks.Request {
	request := filelocks.Request{
		Lock:  lockset.Lock{Type: lockTypes[lk.Typ], Start: lk.Start, End: lk.End},
		Flock: flags&fuse.LK_FLOCK != 0,
		Owner: owner,
		PID:   lk.Pid,
		Open:  open,
	}
	if f, onHost := open.(*file); onHost {
		request.Host = f
	}
	return request
}

func (n *node) ensureLocks() *filelocks.Locks {
	if n.locks.Load() == nil {
		n.locks.CompareAndSwap(nil, filelocks.New(n, n.share.hostLocks, &n.share.deadlocks))
	}
	return n.locks.Load()
}

func (n *node) Getlk(
	_ context.Context, open fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32, out *fuse.FileLock,
) syscall.Errno {
	found, errno := n.ensureLocks().Test(newLockRequest(open, owner, lk, flags))
	*out = fuse.FileLock{Typ: kernelLockTypes[found.Type], Start: found.Start, End: found.End, Pid: found.PID}
	return errno
}

func (n *node) Setlk(
	ctx context.Context, f fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32,
) syscall.Errno {
	return n.setLock(ctx, newLockRequest(f, owner, lk, flags), false)
}

func (n *node) Setlkw(
	ctx context.Context, f fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32,
) syscall.Errno {
	return n.setLock(ctx, newLockRequest(f, owner, lk, flags), true)
}

func (n *node) setLock(ctx context.Context, request filelocks.Request, wait bool) syscall.Errno {
	if request.Type == lockset.Unlocked && n.locks.Load() == nil {
		return 0 // Every close comes this way, so a file that has never been locked gets no Locks.
	}
	return n.ensureLocks().Set(ctx, request, wait)
}

// A node is a filelocks.File.

func (n *node) BaseName() string {
	name, _ := n.Parent()
	return name
}

func (n *node) InodeNumber() uint64          { return n.StableAttr().Ino }
func (n *node) FlushMappings() syscall.Errno { return n.share.mappable.flush(n) }

// A file is a filelocks.HostFile.

func (f *file) IsReadOnly() bool { return f.access == files.Access_read }

func (f *file) LockOnHost(request filelocks.HostRequest) (epoch uint32, errno syscall.Errno) {
	fill := func(r files.Request) error {
		if request.Epoch != 0 && request.Epoch != f.node.share.client.Epoch() {
			return syscall.EIO
		}
		epoch = fsdclient.EpochOf(r.Handle())
		r.SetRevalidate(request.Revalidate)
		message, err := r.NewLock()
		if err != nil {
			return err
		}
		encodeLock(message, request)
		return nil
	}
	if request.Revalidate {
		_, errno = f.node.revalidate(func() (files.Reply, syscall.Errno) { return f.call(fill) })
	} else {
		_, errno = f.call(fill)
	}
	return epoch, errno
}

func (f *file) TestOnHost(request filelocks.HostRequest) (lockset.Lock, syscall.Errno) {
	reply, errno := f.call(func(r files.Request) error {
		message, err := r.NewTestLock()
		if err != nil {
			return err
		}
		encodeLock(message, request)
		return nil
	})
	if errno != 0 {
		return lockset.Lock{}, errno
	}
	found, _ := reply.Lock() // fsd is trusted.
	return lockset.Lock{Type: lockset.Type(found.Type()), Start: found.Start(), End: found.End()}, 0
}

func encodeLock(message files.Lock, request filelocks.HostRequest) {
	message.SetType(files.LockType(request.Type))
	message.SetStart(request.Start)
	message.SetEnd(request.End)
	message.SetFlock(request.Flock)
}
