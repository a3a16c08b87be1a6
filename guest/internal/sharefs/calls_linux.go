package sharefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/caller"
	"quoll/guest/internal/fsdclient"
	"quoll/schemas/files"
)

// call makes a request about the node.
func (n *node) call(retry fsdclient.Retry, fill fsdclient.Fill) (files.Reply, syscall.Errno) {
	return n.share.client.Call(retry, func(r files.Request, epoch uint32) error {
		r.SetNode(n.idFor(epoch))
		return fill(r, epoch)
	})
}

// callName makes a request about a name in the directory.
func (n *node) callName(name string, retry fsdclient.Retry, fill fsdclient.Fill) (files.Reply, syscall.Errno) {
	if len(name) > syscall.NAME_MAX {
		return files.Reply{}, syscall.ENAMETOOLONG
	}
	return n.call(retry, fsdclient.WithName(name, fill))
}

// change is call for a request that changes the node, or a name in it.
func (n *node) change(ctx context.Context, retry fsdclient.Retry, fill fsdclient.Fill) (files.Reply, syscall.Errno) {
	aboutNode := func(r files.Request, epoch uint32) error {
		// The caller may be relying on a lock that has ended with an fsd.
		if err := n.share.hostLocks.CheckThread(caller.ThreadOf(ctx)); err != nil {
			return err
		}
		r.SetNode(n.idFor(epoch))
		r.SetThread(caller.ThreadOf(ctx))
		return fill(r, epoch)
	}
	reply, version, errno := n.share.client.Change(n.scope(), retry, aboutNode, n.share)
	if errno != 0 {
		return reply, errno
	}
	if attr, _ := reply.FolderAttr(); attr.IsValid() { // fsd is trusted.
		n.noteRecent(fsdclient.AttrOf(attr, n.share.owner), version)
	} else if reply.Node() == 0 {
		n.noteRecent(n.share.attrOf(reply), version)
	}
	return reply, 0
}

// UseWait makes a share a fsdclient.Waiter.
func (s *share) UseWait() {
	if mounted := s.mounted.Load(); mounted != nil {
		mounted.UseWait()
	}
}

// changeName makes a request that makes, removes or moves a name. others are the nodes that it changes too.
func (n *node) changeName(
	ctx context.Context, name string, fill fsdclient.Fill, others ...*node,
) (reply files.Reply, errno syscall.Errno) {
	errno = n.share.despiteModes(append(others, n), func() syscall.Errno {
		reply, errno = n.change(ctx, fsdclient.NoRetry, fsdclient.WithName(name, fill))
		return errno
	})
	return reply, errno
}

// despiteModes makes a call that the guest's kernel has allowed, as it does for root. fsd is only the files' owner. So
// if a mode on the host stands in the way, the nodes are made writable for as long as it takes to try again.
func (s *share) despiteModes(nodes []*node, call func() syscall.Errno) syscall.Errno {
	if errno := call(); errno != syscall.EACCES {
		return errno
	}
	s.unlocking.Lock()
	defer s.unlocking.Unlock()
	for _, n := range nodes {
		attr, errno := n.currentAttr()
		if errno == 0 && attr.Mode&syscall.S_IWUSR == 0 && n.setHostMode(attr.Mode|syscall.S_IWUSR) == 0 {
			defer n.invalidate(attributesOnly)
			defer func() { _ = n.setHostMode(attr.Mode) }() // The call itself matters more.
		}
	}
	return call()
}

func (n *node) setHostMode(mode uint32) syscall.Errno {
	_, errno := n.change(context.Background(), fsdclient.MayRetry, func(r files.Request, _ uint32) error {
		return fsdclient.FillChange(r, &fuse.SetAttrInCommon{Valid: fuse.FATTR_MODE, Mode: mode})
	})
	return errno
}

// enter answers the kernel with the file that fsd has found under a name.
func (n *node) enter(ctx context.Context, name string, hostID uint64, attr *fsdclient.Attr, out *fuse.EntryOut) *node {
	s := n.share
	s.absent.NotePresent(&n.names, name)
	child := n.bind(ctx, hostID, attr)
	if child.sidecar.Load() == nil && !s.sidecar.IsEmpty() {
		child.sidecar.Store(s.sidecar.Find(n.pathOf(name), child.Mode()))
	}
	cacheTime := child.show(attr, &out.Attr)
	out.SetEntryTimeout(cacheTime)
	out.SetAttrTimeout(cacheTime)
	return child
}

func (s *share) attrOf(reply files.Reply) *fsdclient.Attr {
	attr, _ := reply.Attr() // fsd is trusted.
	return fsdclient.AttrOf(attr, s.owner)
}
