package sharefs

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/fsdclient"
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

	mu     sync.Mutex
	handle uint64
}

func accessOf(flags uint32) files.Access {
	switch flags & syscall.O_ACCMODE {
	case syscall.O_RDONLY:
		return files.Access_read
	case syscall.O_WRONLY:
		return files.Access_write
	}
	return files.Access_readWrite
}

func (n *node) newFile(ctx context.Context, flags uint32, handle uint64) *file {
	f := &file{node: n, access: accessOf(flags), opener: callerOf(ctx), handle: handle}
	n.share.mappable.add(f)
	return f
}

// openFlags returns the FOPEN flags that say how the kernel is to treat a file that is opened on the host.
func (n *node) openFlags(flags uint32) uint32 {
	access := accessOf(flags)
	switch {
	case access == files.Access_write || access == files.Access_readWrite && flags&syscall.O_APPEND != 0:
		// Through its cache, the kernel would cut an append in two at the end of a page. O_APPEND can be set later.
		return fuse.FOPEN_DIRECT_IO
	case access == files.Access_read && n.share.sharesLocks && n.locks.Load() == nil:
		// Being told of each close would slow every read, for the few files that are ever locked.
		return fuse.FOPEN_NOFLUSH
	}
	return 0
}

func (n *node) Open(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	switch {
	case n.share.replayOf(ctx) != nil:
		return nil, fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH, 0
	case n.share.mappable.isFlusher(callerOf(ctx)):
		return nil, fuse.FOPEN_KEEP_CACHE, 0
	case n.isPrivate:
		f, fuseFlags, errno := n.LoopbackNode.Open(ctx, flags)
		return f, fuseFlags | n.openFlags(flags)&fuse.FOPEN_NOFLUSH, errno
	}
	access := accessOf(flags)
	reply, errno := n.revalidate(func() (files.Reply, syscall.Errno) {
		return n.call(fsdclient.MayRetry, func(r files.Request, _ uint32) error {
			r.SetOpen(access)
			r.SetRevalidate(true)
			r.SetThread(callerOf(ctx))
			return nil
		})
	})
	if errno != 0 {
		return nil, 0, errno
	}
	if access != files.Access_read {
		n.appendSince.Store(reply.Size())
	}
	return n.newFile(ctx, flags, reply.Handle()), n.openFlags(flags) | fuse.FOPEN_KEEP_CACHE, 0
}

// open gets the file a handle from the current fsd.
func (f *file) open() syscall.Errno {
	reply, errno := f.node.call(fsdclient.MayRetry, func(r files.Request, _ uint32) error {
		r.SetOpen(f.access)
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

func (f *file) Read(_ context.Context, buffer []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	reply, errno := f.call(func(r files.Request) error {
		r.SetRead()
		r.Read().SetOffset(uint64(offset))
		r.Read().SetSize(uint32(len(buffer)))
		return nil
	})
	return fuse.ReadResultData(fsdclient.TakeData(reply, buffer)), errno
}

// Write takes a negative offset for an append, as rawFS.Writev explains.
func (n *node) Write(ctx context.Context, open fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	isAppend := offset < 0
	if isAppend {
		offset = ^offset
	}
	f, onHost := open.(*file)
	if !onHost {
		return open.(fs.FileWriter).Write(ctx, data, offset)
	}
	writer := cmp.Or(callerOf(ctx), f.opener) // A mapping's pages are written by the kernel itself.
	if isAppend {
		return f.append(writer, data)
	}
	reply, errno := f.call(func(r files.Request) error { // It names its offset, so it can be repeated.
		if err := n.share.hostLocks.CheckThread(writer); err != nil {
			return err
		}
		r.SetWrite()
		r.Write().SetOffset(uint64(offset))
		return r.Write().SetData(data)
	})
	return reply.Written(), errno
}

// append is repeated after fsd's death only if the next fsd finds that it was not made.
func (f *file) append(writer uint32, data []byte) (uint32, syscall.Errno) {
	n := f.node
	for {
		since := n.appendSince.Load()
		repeated := false
		reply, errno := f.call(func(r files.Request) error {
			if err := n.share.hostLocks.CheckThread(writer); err != nil {
				return err
			}
			r.SetAppend()
			r.Append().SetSince(since)
			r.Append().SetRepeated(repeated)
			repeated = true
			return r.Append().SetData(data)
		})
		if errno != 0 {
			return 0, errno
		}
		n.appendSince.Store(reply.Size())
		hasShrunk := reply.Written() == 0 && reply.Size() < since
		if !hasShrunk {
			return reply.Written(), 0
		}
	}
}

func (f *file) Fsync(context.Context, uint32) syscall.Errno {
	_, errno := f.call(func(r files.Request) error {
		r.SetSync()
		return nil
	})
	return errno
}

// Release follows the last close of an open file.
func (n *node) Release(ctx context.Context, open fs.FileHandle) syscall.Errno {
	if f, onHost := open.(*file); onHost {
		n.share.mappable.remove(f) // The kernel has waited for what was written through it.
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
	if f.extraRefs.Add(-1) < 0 {
		f.node.share.client.CloseHandle(f.handle)
	}
}
