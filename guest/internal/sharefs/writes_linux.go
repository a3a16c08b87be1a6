package sharefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"

	"quoll/guest/internal/caller"
	"quoll/guest/internal/fsdclient"
	"quoll/schemas/files"
)

// This file has the requests that change an open file's contents, and those that wait for such changes.

// Write takes a negative offset for an append, as package fusemount explains.
func (n *node) Write(ctx context.Context, open fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	isAppend := offset < 0
	if isAppend {
		offset = ^offset
	}
	f, onHost := open.(*file)
	if !onHost {
		return open.(fs.FileWriter).Write(ctx, data, offset)
	}
	n.isWritten.Store(true)
	if errno := n.dropPrivileges(ctx); errno != 0 {
		return 0, errno
	}
	if f.defers && f.hasRoom.Load() && !isAppend && n.deferred.Add(&n.share.deferred, f, data, offset) {
		return uint32(len(data)), 0
	}
	if errno := n.deferred.Finish(); errno != 0 {
		return 0, errno
	}
	if isAppend {
		return n.share.client.Append(f.changeBy(caller.ThreadOf(ctx)), data, &n.appendSince)
	}
	return f.write(caller.ThreadOf(ctx), data, offset)
}

// WriteThrough makes a write that was put off.
func (f *file) WriteThrough(data []byte, offset int64) (uint32, syscall.Errno) {
	return f.write(f.opener, data, offset)
}

func (f *file) write(writer uint32, data []byte, offset int64) (uint32, syscall.Errno) {
	written, mayDefer, errno := f.node.share.client.WriteAt(f.changeBy(writer), data, offset)
	f.hasRoom.Store(mayDefer)
	return written, errno
}

func (f *file) changeBy(thread uint32) fsdclient.FileCall {
	return func(fill func(files.Request) error) (files.Reply, syscall.Errno) { return f.change(thread, fill) }
}

func (f *file) Allocate(ctx context.Context, offset, length uint64, mode uint32) syscall.Errno {
	f.node.deferred.Flush()
	if errno := f.node.dropPrivileges(ctx); errno != 0 {
		return errno
	}
	_, errno := f.change(caller.ThreadOf(ctx), func(r files.Request) error {
		r.SetAllocate()
		r.Allocate().SetOffset(offset)
		r.Allocate().SetLength(length)
		r.Allocate().SetMode(mode)
		return nil
	})
	return errno
}

func (f *file) Fsync(context.Context, uint32) syscall.Errno {
	if errno := f.node.deferred.Finish(); errno != 0 {
		return errno
	}
	if f.node.sidecar.Load() != nil {
		if err := f.node.share.sidecar.Sync(); err != nil {
			return syscall.EIO
		}
	}
	_, errno := f.call(func(r files.Request) error {
		r.SetSync()
		return nil
	})
	return errno
}

// Flush follows each close.
func (f *file) Flush(context.Context) syscall.Errno { return f.node.deferred.Finish() }
