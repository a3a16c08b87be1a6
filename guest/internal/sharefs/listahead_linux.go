package sharefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/caller"
	"quoll/guest/internal/fsdclient"
	"quoll/guest/internal/listahead"
	"quoll/schemas/files"
)

// This file gives the kernel attributes with a listing, when package listahead says so.

// listAhead must come before the look-up of a name on the host. It may find that name.
func (n *node) listAhead(ctx context.Context, name string) files.Found {
	if !n.watched.Load() || n.share.replayOf(ctx) != nil ||
		!n.ahead.IsDue(n.lastAttr.Load().Size, caller.ThreadOf(ctx)) {
		return files.Found{}
	}
	return n.ahead.List(n, name, n.share.client.Forget)
}

// noteStaleInKernel has the next listing of the node's directory bring attributes, which saves the kernel a request.
func (n *node) noteStaleInKernel() {
	if _, parent := n.Parent(); parent != nil {
		nodeOf(parent).ahead.NoteStale()
	}
}

// Lookup may give the kernel the attributes of the entry that Readdirent has just returned.
func (l *listing) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	n := l.node
	if n.isPrivate {
		return n.lookUpPrivate(ctx, name, out)
	}
	if l.found == nil && !n.ahead.WantsAttributes(l.offset == 0) {
		l.found = map[string]files.Found{}
	} else if l.found == nil {
		names := listahead.Page(name, l.rest)
		reply, _ := n.call(fsdclient.MayRetry, fsdclient.FillLookupAll(names)) // With an error, none is found.
		l.takeFound(names, reply)
	}
	found, isFound := l.found[name]
	if !isFound {
		return nil, syscall.ENOENT
	}
	isAwaited, isTaken := n.ahead.HandOver(name, found)
	if isTaken || !isAwaited {
		delete(l.found, name)
	}
	if isAwaited {
		return nil, syscall.ENOENT
	}
	return n.enterFound(ctx, name, found, out), 0
}

func (n *node) enterFound(ctx context.Context, name string, found files.Found, out *fuse.EntryOut) *fs.Inode {
	attr, _ := found.Attr() // fsd is trusted.
	return n.enter(ctx, name, found.Node(), fsdclient.AttrOf(attr, n.share.owner), out).EmbeddedInode()
}

// takeFound keeps what a reply says of each name, unless that is private.
func (l *listing) takeFound(names []string, reply files.Reply) {
	l.found = make(map[string]files.Found, len(names))
	all, _ := reply.Found() // fsd is trusted.
	for i := range all.Len() {
		switch found := all.At(i); {
		case found.Node() == 0:
		case l.node.isPrivateName(names[i]):
			l.node.share.client.Forget(found.Node(), 1)
		default:
			l.found[names[i]] = found
		}
	}
}
