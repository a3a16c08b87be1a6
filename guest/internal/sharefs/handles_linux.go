package sharefs

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/caller"
	"quoll/guest/internal/fsdclient"
	"quoll/guest/internal/fusemount"
	"quoll/schemas/files"
)

// A file is open on the host. If fsd is restarted it is opened again, and if that fails so does every use of it.
// While a lock on it is lost, it is not opened again.
type file struct {
	node   *node
	access files.Access
	opener uint32 // a thread's id

	// extraRefs counts the references beside the kernel's.
	extraRefs atomic.Int32

	// defers says that the kernel tells of each close, which may then flush. hasRoom is what fsd last said.
	defers  bool
	hasRoom atomic.Bool

	mu     sync.Mutex
	handle uint64
}

func (n *node) newFile(ctx context.Context, flags uint32, handle uint64) *file {
	f := &file{node: n, access: fsdclient.AccessOf(flags), opener: caller.ThreadOf(ctx), handle: handle}
	f.defers = f.access == files.Access_write && !fusemount.IsUnpacking(flags)
	if f.access == files.Access_readWrite {
		n.share.mappable.Add(f, n)
	}
	return f
}

// openNew returns the file that a reply has made and opened, and its FOPEN flags.
func (n *node) openNew(ctx context.Context, flags uint32, reply files.Reply) (*file, uint32) {
	n.appendSince.Store(n.lastAttr.Load().Size)
	n.revalidating.Lock()
	n.validatedID = reply.Node() // Without FOPEN_KEEP_CACHE, the kernel drops its cache.
	n.revalidating.Unlock()
	fuseFlags := n.openFlags(flags)
	if fusemount.IsUnpacking(flags) {
		fuseFlags |= fuse.FOPEN_NOFLUSH
	}
	return n.newFile(ctx, flags, reply.Handle()), fuseFlags
}

func (n *node) openFlags(flags uint32) uint32 {
	return fusemount.OpenFlags(flags, n.locks.Load() != nil)
}

func (n *node) Open(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	switch {
	case n.share.replayOf(ctx) != nil:
		return nil, fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH, 0
	case n.share.mappable.IsFlusher(caller.ThreadOf(ctx)):
		return nil, fuse.FOPEN_KEEP_CACHE, 0
	case n.isPrivate:
		f, fuseFlags, errno := n.LoopbackNode.Open(ctx, flags)
		return f, fuseFlags | n.openFlags(flags)&fuse.FOPEN_NOFLUSH, errno
	}
	n.deferred.Flush()
	access := fsdclient.AccessOf(flags)
	var reply files.Reply
	errno := n.despiteModeFor(access, func() (errno syscall.Errno) {
		reply, errno = n.revalidate(func() (files.Reply, syscall.Errno) {
			return n.call(fsdclient.MayRetry, func(r files.Request, _ uint32) error {
				r.SetOpen(access)
				r.SetRevalidate(true)
				r.SetMayHold(true)
				r.SetThread(caller.ThreadOf(ctx))
				return nil
			})
		})
		return errno
	})
	if errno != 0 {
		return nil, 0, errno
	}
	if access != files.Access_read {
		n.appendSince.Store(reply.Size())
	}
	return n.newFile(ctx, flags, reply.Handle()), n.openFlags(flags) | fuse.FOPEN_KEEP_CACHE, 0
}

func (n *node) despiteModeFor(access files.Access, open func() syscall.Errno) syscall.Errno {
	if access == files.Access_read {
		return open()
	}
	return n.share.despiteModes([]*node{n}, open)
}

// open gets the file a handle from the current fsd.
func (f *file) open() syscall.Errno {
	reply, errno := f.node.call(fsdclient.MayRetry, func(r files.Request, _ uint32) error {
		r.SetOpen(f.access)
		r.SetMayHold(true)
		return nil
	})
	if errno == 0 {
		f.handle = reply.Handle()
	}
	return errno
}

// handleFor returns the file's handle with the fsd of an epoch, or one that is stale.
func (f *file) handleFor(epoch uint32) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.node.share
	held := fsdclient.EpochOf(f.handle)
	// The caller's epoch may be the older of the two.
	if held != epoch && held != s.client.Epoch() && !s.hostLocks.HasLostLock(f.node) {
		_ = f.open() // If this fails, so does the request with the stale handle.
	}
	return f.handle
}

// call makes a request about the open file, and repeats it if fsd dies.
func (f *file) call(fill func(files.Request) error) (files.Reply, syscall.Errno) {
	return f.node.share.client.Call(fsdclient.MayRetry, func(r files.Request, epoch uint32) error {
		r.SetHandle(f.handleFor(epoch))
		return fill(r)
	})
}

// change is call for a request that a thread makes to change the file.
func (f *file) change(thread uint32, fill func(files.Request) error) (files.Reply, syscall.Errno) {
	s := f.node.share
	reply, _, errno := s.client.Change(fsdclient.Files, fsdclient.MayRetry, func(r files.Request, epoch uint32) error {
		if err := s.hostLocks.CheckThread(cmp.Or(thread, f.opener)); err != nil { // A mapping's pages have none.
			return err
		}
		r.SetHandle(f.handleFor(epoch))
		return fill(r)
	}, nil)
	return reply, errno
}

func (f *file) Read(_ context.Context, buffer []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	f.node.deferred.Flush()
	data, errno := f.node.share.client.Read(f.call, buffer, offset)
	return fuse.ReadResultData(data), errno
}

// Release follows the last close of an open file.
func (n *node) Release(ctx context.Context, open fs.FileHandle) syscall.Errno {
	if f, onHost := open.(*file); onHost {
		n.deferred.Reset()
		n.share.mappable.Remove(f) // The kernel has waited for what was written through it.
	}
	if n.isWritten.Load() {
		n.noteStaleInKernel()
	}
	if locks := n.locks.Load(); locks != nil {
		locks.Release(open)
	}
	if releaser, ok := open.(fs.FileReleaser); ok {
		return releaser.Release(ctx)
	}
	return 0
}

func (f *file) Release(context.Context) syscall.Errno {
	f.Unref()
	return 0
}

func (f *file) Ref() { f.extraRefs.Add(1) }

func (f *file) Unref() {
	if f.extraRefs.Add(-1) >= 0 {
		return
	}
	n := f.node
	n.share.client.CloseHandle(f.handle)
	// The host cannot run a file while fsd has it open for writing, and the file's locks may end with the handle.
	if n.locks.Load() != nil || f.access != files.Access_read && n.lastAttr.Load().Mode&0o111 != 0 {
		n.share.client.Flush()
	}
}
