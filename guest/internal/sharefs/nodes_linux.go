package sharefs

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/absent"
	"quoll/guest/internal/filelocks"
	"quoll/guest/internal/fsdclient"
	"quoll/guest/internal/fusemount"
	"quoll/guest/internal/listahead"
	"quoll/guest/internal/privatedir"
	"quoll/guest/internal/sidecar"
	"quoll/guest/internal/writebehind"
	"quoll/schemas/files"
)

// A node is a file in a share.
type node struct {
	// LoopbackNode serves the node if it is private, and a directory's private entries.
	fs.LoopbackNode
	binding
	share     *share
	isPrivate bool
	isPhantom bool // It stands for a file that has gone, in a replay.

	// sidecar is nil while the guest sees just the host's attributes. lastAttr is how the host last had those.
	sidecar  atomic.Pointer[sidecar.File]
	lastAttr atomic.Pointer[fsdclient.Attr]
	recent   atomic.Pointer[recentAttr]

	// The next fields are for a regular file.

	// appendSince is a size that the file has had on the host.
	appendSince atomic.Uint64
	truncations atomic.Uint32 // It grows as each begins and ends.
	locks       atomic.Pointer[filelocks.Locks]
	size        fusemount.Size
	deferred    writebehind.Buffer
	isWritten   atomic.Bool // since the kernel last got its attributes

	// revalidating is held from asking whether the kernel's cache is stale until that has been dropped and the size is
	// right. It guards validatedID, which is fsd's number for the node at that time.
	revalidating sync.Mutex
	validatedID  uint64

	// The rest are for a directory.

	watched        atomic.Bool
	ahead          listahead.Dir
	hasPrivateDirs atomic.Bool
	lastPlace      atomic.Pointer[privatedir.Place]
	kept           atomic.Pointer[listahead.Kept]
	names          absent.Names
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

// shown returns what the guest sees of attributes from the host.
func (n *node) shown(attr *fsdclient.Attr) fuse.Attr {
	return n.share.sidecar.Get(n.sidecar.Load()).Show(attr.Attr)
}

// lastShown returns what the guest last saw.
func (n *node) lastShown() fuse.Attr { return n.shown(n.lastAttr.Load()) }

// show fills in out, and returns how long the kernel may cache it.
func (n *node) show(attr *fsdclient.Attr, out *fuse.Attr) time.Duration {
	*out = n.shown(attr)
	out.Ino = n.InodeNumber()
	out.Size = max(out.Size, n.deferred.MinSize())
	if attr.Watched {
		return fusemount.LongCache
	}
	return fusemount.BriefCache
}

// noteAttr must be given the attributes in each reply that goes to the kernel.
func (n *node) noteAttr(attr *fsdclient.Attr) {
	n.watched.Store(attr.Watched)
	n.isWritten.Store(false)
	n.lastAttr.Store(attr)
	n.size.Note(attr.Size)
}

func (n *node) Getattr(ctx context.Context, f fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	switch {
	case n.isPhantom:
		out.Attr = fuse.Attr{Nlink: 1}
		return 0
	case n.isPrivate:
		out.SetTimeout(fusemount.BriefCache)
		return n.LoopbackNode.Getattr(ctx, f, out)
	}
	n.deferred.Flush()
	attr, errno := n.currentAttr()
	n.recent.Store(nil)
	if errno == syscall.ESTALE && n.isRemovedDir() {
		// A program has it open. fsd is not told of open directories.
		out.Attr = fuse.Attr{Mode: n.lastShown().Mode, Owner: n.lastShown().Owner}
		return 0
	}
	if errno == 0 {
		n.noteAttr(attr)
		out.SetTimeout(n.show(attr, &out.Attr))
	}
	return errno
}

func (n *node) isRemovedDir() bool {
	_, parent := n.Parent()
	return parent == nil && n.IsDir() && !n.IsRoot()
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
	*out = fsdclient.SpaceOf(space)
	return errno
}

// These take the place of LoopbackNode's, and tell the kernel not to ask again.

func (*node) Statx(context.Context, fs.FileHandle, uint32, uint32, *fuse.StatxOut) syscall.Errno {
	return syscall.ENOSYS
}

func (*node) CopyFileRange(
	context.Context, fs.FileHandle, uint64, *fs.Inode, fs.FileHandle, uint64, uint64, uint64,
) (uint32, syscall.Errno) {
	return 0, syscall.ENOSYS
}
