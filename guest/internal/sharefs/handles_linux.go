package sharefs

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/schemas/files"
)

// A file is open. If fsd is restarted it is opened again, and if that fails so does every use of it.
// While a lock on it is lost, it is not opened again.
type file struct {
	node   *node
	access files.Access
	opener uint32 // a thread's id

	retained atomic.Int32

	mu     sync.Mutex
	handle uint64
}

func access(flags uint32) files.Access {
	switch flags & syscall.O_ACCMODE {
	case syscall.O_RDONLY:
		return files.Access_read
	case syscall.O_WRONLY:
		return files.Access_write
	}
	return files.Access_readWrite
}

func (n *node) newFile(ctx context.Context, flags uint32) *file {
	return &file{node: n, access: access(flags), opener: callerOf(ctx)}
}

// openFlags says how the kernel is to treat a file that is opened on the host.
func (n *node) openFlags(flags uint32) (how uint32) {
	// Through its cache, the kernel would cut an append in two at the end of a page. And O_APPEND can be set later.
	if flags&syscall.O_APPEND != 0 && access(flags) != files.Access_read || access(flags) == files.Access_write {
		how |= fuse.FOPEN_DIRECT_IO
	}
	// To be told of each close would slow every read, for the few files that are ever locked.
	if access(flags) == files.Access_read && n.share.sharesLocks && n.locks.Load() == nil {
		how |= fuse.FOPEN_NOFLUSH
	}
	return how
}

func (n *node) Open(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	switch {
	case n.share.replaying(ctx) != nil:
		return nil, fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH, 0
	case n.share.mappable.isFlusher(callerOf(ctx)):
		return nil, fuse.FOPEN_KEEP_CACHE, 0
	case n.private:
		f, how, errno := n.LoopbackNode.Open(ctx, flags)
		return f, how | n.openFlags(flags)&fuse.FOPEN_NOFLUSH, errno
	}
	f := n.newFile(ctx, flags)
	reply, errno := n.revalidate(func() (files.Reply, syscall.Errno) {
		return n.ask(again, func(r files.Request, _ uint32) error {
			r.SetOpen(f.access)
			r.SetRevalidate(true)
			r.SetThread(callerOf(ctx))
			return nil
		})
	})
	if errno != 0 {
		return nil, 0, errno
	}
	f.handle = reply.Handle()
	if f.access != files.Access_read {
		n.size.Store(reply.Size())
	}
	n.share.mappable.add(f)
	return f, n.openFlags(flags) | fuse.FOPEN_KEEP_CACHE, 0
}

// revalidate makes a request that asks whether the kernel's cache of the file is stale, and drops that if so.
// A new fsd cannot tell, since it does not know what the last one served.
func (n *node) revalidate(ask func() (files.Reply, syscall.Errno)) (files.Reply, syscall.Errno) {
	n.revalidating.Lock()
	defer n.revalidating.Unlock()
	reply, errno := ask()
	if errno != 0 {
		return reply, errno
	}
	id := n.hostID()
	if reply.Stale() || n.validatedAs != 0 && n.validatedAs != id {
		_ = n.NotifyContent(0, 0) // It fails only if the kernel has nothing to drop.
		n.settleSize()
	} else if n.sizeInDoubt.Load() {
		_ = n.NotifyContent(-1, 0) // Likewise.
		n.settleSize()
	}
	n.validatedAs = id
	return reply, 0
}

func (f *file) open() syscall.Errno {
	reply, errno := f.node.ask(again, func(r files.Request, _ uint32) error { r.SetOpen(f.access); return nil })
	if errno == 0 {
		f.handle = reply.Handle()
	}
	return errno
}

// current returns the file's handle with the fsd of that epoch, or one that is stale.
func (f *file) current(epoch uint32) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if held := epochOf(f.handle); held != epoch && held != f.node.share.host.epoch() { // The caller's may be the older.
		if !slices.Contains(f.node.share.host.lostLocks(), f.node) {
			_ = f.open()
		}
	}
	return f.handle
}

func (f *file) ask(fill func(files.Request) error) (files.Reply, syscall.Errno) {
	return f.node.share.host.call(again, func(r files.Request, epoch uint32) error {
		r.SetHandle(f.current(epoch))
		return fill(r)
	})
}

func (f *file) Read(_ context.Context, into []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	reply, errno := f.ask(func(r files.Request) error {
		r.SetRead()
		r.Read().SetOffset(uint64(offset))
		r.Read().SetSize(uint32(len(into)))
		return nil
	})
	data, _ := reply.Data()
	if len(data) >= largeReply {
		data = into[:copy(into, data)]
		forReplies.give(reply.Segment().Data())
	}
	return fuse.ReadResultData(data), errno
}

// Write takes a negative offset for an append, as detailed.Writev explains.
func (n *node) Write(ctx context.Context, open fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	f, onHost := open.(*file)
	if !onHost {
		return open.(fs.FileWriter).Write(ctx, data, max(offset, ^offset))
	}
	writer := cmp.Or(callerOf(ctx), f.opener) // A mapping's pages are written by nobody.
	if offset < 0 {
		return f.append(writer, data)
	}
	reply, errno := f.ask(func(r files.Request) error { // It names its offset, so it can be repeated.
		if err := n.share.host.checkLocksOf(writer); err != nil {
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
		since, repeated := n.size.Load(), false
		reply, errno := f.ask(func(r files.Request) error {
			if err := n.share.host.checkLocksOf(writer); err != nil {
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
		n.size.Store(reply.Size())
		if reply.Written() > 0 || reply.Size() >= since {
			return reply.Written(), 0
		}
	}
}

func (f *file) Fsync(context.Context, uint32) syscall.Errno {
	_, errno := f.ask(func(r files.Request) error { r.SetSync(); return nil })
	return errno
}

// Release follows the last close of an open file.
func (n *node) Release(ctx context.Context, open fs.FileHandle) syscall.Errno {
	if f, onHost := open.(*file); onHost {
		n.share.mappable.remove(f) // The kernel has waited for what was written through it.
	}
	n.releaseLocks(open)
	if releaser, ok := open.(fs.FileReleaser); ok {
		return releaser.Release(ctx)
	}
	return 0
}

// retain keeps the file open on the host until one more Release.
func (f *file) retain() { f.retained.Add(1) }

func (f *file) Release(context.Context) syscall.Errno {
	if f.retained.Add(-1) < 0 {
		f.node.share.host.close(f.handle)
	}
	return 0
}
