package sharefs

import (
	"context"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/schemas/files"
)

// A file is open. If fsd is restarted it is opened again, and if that fails so does every use of it.
type file struct {
	node   *node
	access files.Access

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

func (n *node) Open(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	if n.share.replaying(ctx) != nil {
		return nil, fuse.FOPEN_KEEP_CACHE, 0
	} else if n.private {
		return n.LoopbackNode.Open(ctx, flags)
	}
	f := &file{node: n, access: access(flags)}
	if errno := f.open(); errno != 0 {
		return nil, 0, errno
	}
	// The kernel drops the pages when it sees that the file's size or time has changed, and when it is told to.
	return f, fuse.FOPEN_KEEP_CACHE, 0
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
		_ = f.open()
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

// Write can be repeated, since it names its offset even in a file that is appended to.
func (f *file) Write(_ context.Context, data []byte, offset int64) (uint32, syscall.Errno) {
	reply, errno := f.ask(func(r files.Request) error {
		r.SetWrite()
		r.Write().SetOffset(uint64(offset))
		return r.Write().SetData(data)
	})
	return reply.Written(), errno
}

func (f *file) Fsync(context.Context, uint32) syscall.Errno {
	_, errno := f.ask(func(r files.Request) error { r.SetSync(); return nil })
	return errno
}

func (f *file) Release(context.Context) syscall.Errno {
	f.node.share.host.close(f.handle)
	return 0
}
