package sharefs

import (
	"context"
	"strconv"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/caller"
	"quoll/guest/internal/fsdclient"
	"quoll/guest/internal/sidecar"
	"quoll/schemas/files"
)

// This file has the requests that change attributes. The host gets what it can have, and the sidecar the rest.

const timeBits = fuse.FATTR_ATIME | fuse.FATTR_MTIME

func (n *node) Setattr(ctx context.Context, f fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	switch {
	case n.share.replayOf(ctx) != nil:
		return n.Getattr(ctx, nil, out)
	case n.isPrivate:
		errno := n.LoopbackNode.Setattr(ctx, f, in, out)
		out.Ino = n.InodeNumber()
		return errno
	}
	n.deferred.Reset()
	if open, ok := f.(*file); ok {
		// The current fsd must have it open, since a mode that forbids writing does not bind one who has.
		open.handleFor(n.share.client.Epoch())
	}
	before := n.lastShown()
	attr, hostTookIt, errno := n.setOnHost(ctx, in.SetAttrInCommon)
	if errno != 0 {
		return errno
	}
	if _, hasMode := in.GetMode(); !hasMode {
		before.Mode = n.shown(attr).Mode
	}
	attrs := n.share.sidecar.Get(n.sidecar.Load())
	if errno := n.setAttrs(attrs.Apply(in, before, attr.Attr, hostTookIt)); errno != 0 {
		return errno
	}
	if _, hasMode := in.GetMode(); hasMode && n.IsDir() {
		n.noteStaleInKernel() // The kernel takes a directory's name for stale once its mode is set.
	}
	n.noteAttr(attr)
	out.SetTimeout(n.show(attr, &out.Attr))
	return 0
}

// setOnHost gives the host its part of a change, and reports whether it took any. It takes none for a symlink, a
// protected directory or a share that is one file, but for that one's size.
func (n *node) setOnHost(ctx context.Context, in fuse.SetAttrInCommon) (*fsdclient.Attr, bool, syscall.Errno) {
	if in.Valid&(fuse.FATTR_MODE|fuse.FATTR_SIZE|timeBits) != 0 && n.Mode() != syscall.S_IFLNK {
		in.Mode = sidecar.HostMode(in.Mode, n.Mode())
		if in.Valid&fuse.FATTR_SIZE != 0 {
			n.truncations.Add(1)
			defer n.truncations.Add(1)
		}
		var reply files.Reply
		tries := 0
		errno := n.share.despiteModes([]*node{n}, func() (errno syscall.Errno) {
			tries++
			fill := func(r files.Request, _ uint32) error { return fsdclient.FillChange(r, &in) }
			reply, errno = n.change(ctx, fsdclient.MayRetry, fill)
			return errno
		})
		if errno == 0 && tries > 1 { // The reply has the mode that the file had just for that try.
			attr, errno := n.currentAttr()
			return attr, true, errno
		}
		if errno != syscall.EPERM || !n.IsDir() || in.Valid&fuse.FATTR_SIZE != 0 {
			return n.share.attrOf(reply), true, errno
		}
	}
	attr, errno := n.currentAttr()
	return attr, false, errno
}

// setAttrs puts the node's attributes in the sidecar, unless they say nothing.
func (n *node) setAttrs(attrs sidecar.Attrs) syscall.Errno {
	if attrs.IsZero() && n.sidecar.Load() == nil {
		return 0
	}
	_, parent := n.Parent()
	if n.sidecar.Load() != nil || parent == nil && !n.IsRoot() {
		return n.setAttrsAt(attrs, nil, false)
	}
	return n.setAttrsAt(attrs, n.pathOf(), true)
}

func (n *node) setAttrsAt(attrs sidecar.Attrs, path []string, hasPath bool) syscall.Errno {
	attrs.Kind = n.lastAttr.Load().Mode & syscall.S_IFMT
	stored, errno := n.share.sidecar.Set(n.sidecar.Load(), attrs, path, hasPath)
	if errno == 0 {
		n.sidecar.Store(stored)
	}
	return errno
}

// forgetAttributes is for a name whose file has gone.
func (s *share) forgetAttributes(dir *node, name string) {
	if !s.sidecar.IsEmpty() {
		s.sidecar.Remove(dir.pathOf(name))
	}
}

// dropPrivileges must come before each change to a file's contents.
func (n *node) dropPrivileges(ctx context.Context) syscall.Errno {
	attrs, isChanged := n.share.sidecar.Get(n.sidecar.Load()).AfterWrite(caller.OwnerOf(ctx).Uid == 0)
	if !isChanged {
		return 0
	}
	defer n.invalidate(attributesOnly)
	return n.setAttrs(attrs)
}

// roundTripsName is an extended attribute of each share's root, which counts the guest's waits for fsd.
const roundTripsName = "trusted.quoll.round-trips"

func (n *node) Getxattr(ctx context.Context, name string, buffer []byte) (uint32, syscall.Errno) {
	switch {
	case n.isPrivate:
		return n.LoopbackNode.Getxattr(ctx, name, buffer)
	case name == roundTripsName && n.IsRoot():
		return sidecar.Fill(buffer, strconv.AppendUint(nil, n.share.client.RoundTrips(), 10))
	}
	return n.share.sidecar.Get(n.sidecar.Load()).Xattr(name, buffer)
}

func (n *node) Listxattr(ctx context.Context, buffer []byte) (uint32, syscall.Errno) {
	if n.isPrivate {
		return n.LoopbackNode.Listxattr(ctx, buffer)
	}
	return n.share.sidecar.Get(n.sidecar.Load()).ListXattrs(buffer, caller.OwnerOf(ctx).Uid == 0)
}

func (n *node) Setxattr(ctx context.Context, name string, value []byte, flags uint32) syscall.Errno {
	if n.isPrivate {
		return n.LoopbackNode.Setxattr(ctx, name, value, flags)
	}
	attrs, errno := n.share.sidecar.Get(n.sidecar.Load()).WithXattr(name, value, flags)
	if errno != 0 {
		return errno
	}
	return n.setAttrs(attrs)
}

func (n *node) Removexattr(ctx context.Context, name string) syscall.Errno {
	if n.isPrivate {
		return n.LoopbackNode.Removexattr(ctx, name)
	}
	attrs, errno := n.share.sidecar.Get(n.sidecar.Load()).WithoutXattr(name)
	if errno != 0 {
		return errno
	}
	return n.setAttrs(attrs)
}
