package sharefs

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/filelocks"
	"quoll/guest/internal/fsdclient"
	"quoll/internal/ipc/filewire"
	"quoll/schemas/files"
)

// These are how long the kernel may cache names and attributes. Contents are checked at each open.
const (
	// longCache is for what the host will send a notice of. It bounds the few changes of attributes that the host's
	// kernel does not report.
	longCache  = 5 * time.Minute
	briefCache = time.Second

	// noCache is not zero, since the library would replace that with its default.
	noCache = time.Nanosecond
)

// A node is a file in a share. This file has the requests that are about its attributes.
type node struct {
	// LoopbackNode serves the node if it is private, and a directory's private entries.
	fs.LoopbackNode
	binding
	share     *share
	isPrivate bool
	isPhantom bool // It stands for a file that has gone, in a replay.

	// The next fields are for a regular file.

	// appendSince is a size that the file has had on the host.
	appendSince atomic.Uint64
	locks       atomic.Pointer[filelocks.Locks]

	// reportedSizePlusOne is from the last reply, or zero if there has been none. sizeInDoubt is set if the kernel
	// may have another size.
	reportedSizePlusOne atomic.Uint64
	sizeInDoubt         atomic.Bool

	// revalidating is held from asking whether the kernel's cache is stale until that has been dropped and the size is
	// right. It guards validatedID, which is fsd's number for the node at that time.
	revalidating sync.Mutex
	validatedID  uint64

	// The rest are for a directory.

	watched  atomic.Bool
	lastMode atomic.Uint32
	entries  atomic.Pointer[[]fuse.DirEntry] // while the kernel is reading its listing
	absent   map[string]bool                 // under the share's mu
}

func (s *share) newNode() *node {
	return &node{LoopbackNode: fs.LoopbackNode{RootData: s.loopback}, share: s}
}

func nodeOf(inode *fs.Inode) *node { return inode.Operations().(*node) }

// WrapChild makes a private node of each file that LoopbackNode finds.
func (n *node) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	if ours, ok := child.(*node); ok {
		return ours
	}
	private := n.share.newNode()
	private.isPrivate = true
	return private
}

// convertAttr fills in out, and returns how long the kernel may cache it.
func (s *share) convertAttr(attr files.Attr, out *fuse.Attr) time.Duration {
	*out = fuse.Attr{
		Size:    attr.Size(),
		Blocks:  attr.Blocks(),
		Mode:    attr.Mode(),
		Nlink:   attr.Links(),
		Owner:   s.owner,
		Blksize: filewire.MaxData,
	}
	out.SetTimes(new(time.Unix(0, attr.Atime())), new(time.Unix(0, attr.Mtime())), new(time.Unix(0, attr.Ctime())))
	if attr.Watched() {
		return longCache
	}
	return briefCache
}

// noteAttr must be given the attributes in each reply that goes to the kernel.
func (n *node) noteAttr(attr files.Attr) {
	n.watched.Store(attr.Watched())
	n.lastMode.Store(attr.Mode())
	n.noteSize(attr.Size())
}

// callAttr makes a request that is answered with the node's attributes.
func (n *node) callAttr(out *fuse.AttrOut, fill fsdclient.Fill) syscall.Errno {
	reply, errno := n.call(fsdclient.MayRetry, fill)
	if errno != 0 {
		return errno
	}
	attr := attrOf(reply)
	out.SetTimeout(n.share.convertAttr(attr, &out.Attr))
	out.Ino = n.InodeNumber()
	n.noteAttr(attr)
	return 0
}

func (n *node) Getattr(ctx context.Context, f fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	switch {
	case n.isPhantom:
		out.Attr = fuse.Attr{Nlink: 1}
		return 0
	case n.isPrivate:
		out.SetTimeout(briefCache)
		return n.LoopbackNode.Getattr(ctx, f, out)
	}
	errno := n.callAttr(out, fillGetAttr)
	if errno == syscall.ESTALE && n.isRemovedDir() {
		// A program has it open. fsd is not told of open directories.
		out.Attr = fuse.Attr{Mode: n.lastMode.Load(), Owner: n.share.owner}
		return 0
	}
	return errno
}

func (n *node) isRemovedDir() bool {
	_, parent := n.Parent()
	return parent == nil && n.IsDir() && !n.IsRoot()
}

// Setattr accepts a change of owner and ignores it, so that tar and cp -a work as root.
func (n *node) Setattr(ctx context.Context, f fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	switch {
	case n.share.replayOf(ctx) != nil:
		return n.Getattr(ctx, nil, out)
	case n.isPrivate:
		errno := n.LoopbackNode.Setattr(ctx, f, in, out)
		out.Ino = n.InodeNumber()
		return errno
	}
	if open, ok := f.(*file); ok {
		// The current fsd must have it open, since a mode that forbids writing does not bind one who has.
		open.handleFor(n.share.client.Epoch())
	}
	return n.callAttr(out, n.unlessLockLost(ctx, func(r files.Request, _ uint32) error { return fillSetAttr(r, in) }))
}

func fillSetAttr(r files.Request, in *fuse.SetAttrIn) error {
	change, err := r.NewSetAttr()
	if err != nil {
		return err
	}
	mode, hasMode := in.GetMode()
	change.SetHasMode(hasMode)
	change.SetMode(uint16(mode))
	size, hasSize := in.GetSize()
	change.SetHasSize(hasSize)
	change.SetSize(size)
	atime, hasAtime := in.GetATime()
	change.SetHasAtime(hasAtime)
	change.SetAtime(atime.UnixNano())
	mtime, hasMtime := in.GetMTime()
	change.SetHasMtime(hasMtime)
	change.SetMtime(mtime.UnixNano())
	return nil
}

func (n *node) Readlink(ctx context.Context) ([]byte, syscall.Errno) {
	if n.isPrivate {
		return n.LoopbackNode.Readlink(ctx)
	}
	reply, errno := n.call(fsdclient.MayRetry, func(r files.Request, _ uint32) error {
		r.SetReadLink()
		return nil
	})
	target, _ := reply.Data() // fsd is trusted.
	return target, errno
}

func (n *node) Statfs(ctx context.Context, out *fuse.StatfsOut) syscall.Errno {
	if n.isPrivate {
		return n.LoopbackNode.Statfs(ctx, out)
	}
	reply, errno := n.share.root.call(fsdclient.MayRetry, func(r files.Request, _ uint32) error {
		r.SetSpace()
		return nil
	})
	space, _ := reply.Space() // fsd is trusted.
	*out = fuse.StatfsOut{
		Bsize:   space.BlockSize(),
		Frsize:  space.BlockSize(),
		Blocks:  space.Blocks(),
		Bfree:   space.BlocksFree(),
		Bavail:  space.BlocksFree(),
		Files:   space.Files(),
		Ffree:   space.FilesFree(),
		NameLen: syscall.NAME_MAX,
	}
	return errno
}

// These take the place of LoopbackNode's, and tell the kernel not to ask again.

func (*node) Statx(context.Context, fs.FileHandle, uint32, uint32, *fuse.StatxOut) syscall.Errno {
	return syscall.ENOSYS
}

func (*node) Tmpfile(
	context.Context, uint32, uint32, *fuse.EntryOut,
) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	return nil, nil, 0, syscall.ENOSYS
}

func (*node) CopyFileRange(
	context.Context, fs.FileHandle, uint64, *fs.Inode, fs.FileHandle, uint64, uint64, uint64,
) (uint32, syscall.Errno) {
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
