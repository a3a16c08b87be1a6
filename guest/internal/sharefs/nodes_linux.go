package sharefs

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/internal/ipc/filewire"
	"quoll/schemas/files"
)

// How long the kernel may cache what the host will say has changed, and what it may not. The first
// bounds the few changes of attributes that the host's kernel does not report. Contents are checked at each open.
const longCache, briefCache = 5 * time.Minute, time.Second

// A node is a file in a share. This file has the requests that are about its attributes.
type node struct {
	// LoopbackNode serves the node if it is private, and a folder's private entries.
	fs.LoopbackNode
	share   *share
	private bool
	phantom bool // see replay
	binding

	// Of a regular file.
	size  atomic.Uint64 // one that it has had on the host
	locks atomic.Pointer[fileLocks]
	// toldSize is one more than the size in the last reply. sizeInDoubt is set if the kernel may have another.
	toldSize    atomic.Uint64
	sizeInDoubt atomic.Bool
	// revalidating is held from asking whether the kernel's cache is stale until it has been dropped and the size is settled.
	revalidating sync.Mutex
	validatedAs  uint64 // fsd's number for the node at that time

	// Of a folder.
	watched  atomic.Bool
	lastMode atomic.Uint32
	listed   atomic.Pointer[[]fuse.DirEntry]
	absent   map[string]bool // under the share's mu
}

func (s *share) newNode(private bool) *node {
	return &node{LoopbackNode: fs.LoopbackNode{RootData: s.disk}, share: s, private: private}
}

// WrapChild makes a node of each that LoopbackNode finds.
func (n *node) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	if ours, ok := child.(*node); ok {
		return ours
	}
	return n.share.newNode(true)
}

// describe returns how long the attributes may be cached.
func (s *share) describe(reply files.Reply, out *fuse.Attr) time.Duration {
	a, _ := reply.Attr() // fsd is trusted.
	*out = fuse.Attr{Size: a.Size(), Blocks: a.Blocks(), Mode: a.Mode(), Nlink: a.Links(), Owner: s.owner, Blksize: filewire.MaxData}
	out.SetTimes(new(time.Unix(0, a.Atime())), new(time.Unix(0, a.Mtime())), new(time.Unix(0, a.Ctime())))
	if a.Watched() {
		return longCache
	}
	return briefCache
}

func (n *node) attributes(out *fuse.AttrOut, fill func(files.Request, uint32) error) syscall.Errno {
	reply, errno := n.ask(again, fill)
	if errno == 0 {
		out.SetTimeout(n.share.describe(reply, &out.Attr))
		out.Ino = n.StableAttr().Ino
		n.watched.Store(out.Timeout() == longCache)
		n.lastMode.Store(out.Mode)
		n.noteSize(out.Size)
	}
	return errno
}

func (n *node) Getattr(ctx context.Context, f fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	switch {
	case n.phantom:
		out.Attr = fuse.Attr{Nlink: 1}
		return 0
	case n.private:
		out.SetTimeout(briefCache)
		return n.LoopbackNode.Getattr(ctx, f, out)
	}
	errno := n.attributes(out, func(r files.Request, _ uint32) error { r.SetGetAttr(); return nil })
	if _, parent := n.Parent(); errno == syscall.ESTALE && parent == nil && n.IsDir() && !n.IsRoot() {
		// A program has it open, and it has been removed. fsd is not told of open folders.
		out.Attr = fuse.Attr{Mode: n.lastMode.Load(), Owner: n.share.owner}
		return 0
	}
	return errno
}

// Setattr accepts a change of owner and ignores it, so that tar and cp -a work as root.
func (n *node) Setattr(ctx context.Context, f fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	switch {
	case n.share.replaying(ctx) != nil:
		return n.Getattr(ctx, nil, out)
	case n.private:
		defer func() { out.Ino = n.StableAttr().Ino }()
		return n.LoopbackNode.Setattr(ctx, f, in, out)
	}
	if open, ok := f.(*file); ok {
		open.current(n.share.host.epoch()) // A mode that forbids writing does not bind one who has it open.
	}
	return n.attributes(out, func(r files.Request, _ uint32) error {
		if err := n.share.host.checkLocksOf(callerOf(ctx)); err != nil {
			return err
		}
		change, err := r.NewSetAttr()
		if err != nil {
			return err
		}
		mode, hasMode := in.GetMode()
		size, hasSize := in.GetSize()
		atime, hasAtime := in.GetATime()
		mtime, hasMtime := in.GetMTime()
		change.SetHasMode(hasMode)
		change.SetMode(uint16(mode))
		change.SetHasSize(hasSize)
		change.SetSize(size)
		change.SetHasAtime(hasAtime)
		change.SetAtime(atime.UnixNano())
		change.SetHasMtime(hasMtime)
		change.SetMtime(mtime.UnixNano())
		return nil
	})
}

func (n *node) Readlink(ctx context.Context) ([]byte, syscall.Errno) {
	if n.private {
		return n.LoopbackNode.Readlink(ctx)
	}
	reply, errno := n.ask(again, func(r files.Request, _ uint32) error { r.SetReadLink(); return nil })
	target, _ := reply.Data()
	return target, errno
}

func (n *node) Statfs(ctx context.Context, out *fuse.StatfsOut) syscall.Errno {
	if n.private {
		return n.LoopbackNode.Statfs(ctx, out)
	}
	reply, errno := n.share.root.ask(again, func(r files.Request, _ uint32) error { r.SetSpace(); return nil })
	s, _ := reply.Space()
	*out = fuse.StatfsOut{
		Bsize: s.BlockSize(), Frsize: s.BlockSize(), Blocks: s.Blocks(), Bfree: s.BlocksFree(), Bavail: s.BlocksFree(),
		Files: s.Files(), Ffree: s.FilesFree(), NameLen: syscall.NAME_MAX,
	}
	return errno
}

// These take the place of LoopbackNode's, and tell the kernel not to ask again.

func (*node) Statx(context.Context, fs.FileHandle, uint32, uint32, *fuse.StatxOut) syscall.Errno {
	return syscall.ENOSYS
}

func (*node) Tmpfile(context.Context, uint32, uint32, *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	return nil, nil, 0, syscall.ENOSYS
}

func (*node) CopyFileRange(context.Context, fs.FileHandle, uint64, *fs.Inode, fs.FileHandle, uint64, uint64, uint64) (uint32, syscall.Errno) {
	return 0, syscall.ENOSYS
}

// The library finds these by their exact types, and silently does without any that it cannot.
var (
	_ interface {
		fs.NodeGetattrer
		fs.NodeSetattrer
		fs.NodeStatxer
		fs.NodeWriter
		fs.NodeReleaser
		fs.NodeGetlker
		fs.NodeSetlker
		fs.NodeSetlkwer
		fs.NodeCopyFileRanger
		fs.NodeOnForgetter
		fs.NodeWrapChilder
		fs.NodeLookuper
		fs.NodeMkdirer
		fs.NodeMknoder
		fs.NodeSymlinker
		fs.NodeLinker
		fs.NodeCreater
		fs.NodeRenamer
		fs.NodeOpener
		fs.NodeOpendirHandler
	} = (*node)(nil)
	_ interface {
		fs.FileReader
		fs.FileFsyncer
		fs.FileReleaser
		fs.FileReaddirenter
		fs.FileSeekdirer
		fs.FileFsyncdirer
		fs.FileReleasedirer
	} = (*listing)(nil)
)
