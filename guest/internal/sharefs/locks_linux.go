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

func newLockRequest(open fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32) filelocks.Request {
	request := filelocks.NewRequest(open, owner, lk, flags)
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
	*out = filelocks.ForKernel(found.Lock, found.PID)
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
func (n *node) FlushMappings() syscall.Errno { return fs.ToErrno(n.share.mappable.Flush(n)) }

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
		request.Encode(message)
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
		request.Encode(message)
		return nil
	})
	if errno != 0 {
		return lockset.Lock{}, errno
	}
	found, _ := reply.Lock() // fsd is trusted.
	return lockset.Lock{Type: lockset.Type(found.Type()), Start: found.Start(), End: found.End()}, 0
}
