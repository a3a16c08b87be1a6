package sharefs

import (
	"context"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"

	"quoll/guest/internal/fsdclient"
)

// The kernel's nodes outlast any one fsd. Each is bound to a node of the current fsd when it is looked up, and bound
// again, by its name and inode number, when it is next used after a restart.

// A binding is a node's number with fsd, and how many references fsd has counted. The share's mu guards it.
type binding struct {
	hostID     uint64
	references uint64
}

// bindings are those of one share.
type bindings struct {
	mu                   sync.Mutex
	epoch, previousEpoch uint32
	byHostID             map[uint64]*node
	orphans              map[uint64]*node // the nodes of earlier epochs, by inode number
	generation           uint64
}

// bind counts a reference that fsd has given, and returns the node that it is to.
func (n *node) bind(ctx context.Context, hostID uint64, attr *fsdclient.Attr) *node {
	s := n.share
	s.mu.Lock()
	defer s.mu.Unlock()
	epoch := fsdclient.EpochOf(hostID)
	if epoch == s.previousEpoch {
		return n.orphanOrNew(ctx, attr) // This reply has outlived its fsd, and the next has answered another.
	}
	if epoch != s.epoch {
		s.startEpoch(epoch)
	}
	child := s.byHostID[hostID]
	if child == nil {
		child = n.orphanOrNew(ctx, attr)
		child.binding = binding{hostID: hostID}
		delete(s.orphans, attr.Ino)
		s.byHostID[hostID] = child
	}
	child.references++
	child.noteAttr(attr)
	return child
}

// startEpoch makes orphans of all the nodes. Its caller holds mu.
func (b *bindings) startEpoch(epoch uint32) {
	for _, n := range b.byHostID {
		b.orphans[n.InodeNumber()] = n
	}
	b.previousEpoch = b.epoch
	b.epoch = epoch
	b.byHostID = map[uint64]*node{}
}

// orphanOrNew returns the orphan for a file, or else a new node. Its caller holds the share's mu.
func (n *node) orphanOrNew(ctx context.Context, attr *fsdclient.Attr) *node {
	s := n.share
	kind := attr.Mode & syscall.S_IFMT
	child := s.orphans[attr.Ino]
	if child == nil || child.Mode() != kind {
		s.generation++
		child = s.newNode()
		n.NewInode(ctx, child, fs.StableAttr{Mode: kind, Ino: attr.Ino, Gen: s.generation})
	}
	return child
}

// OnForget unbinds the node. If a look-up has crossed it, its next use binds it again.
func (n *node) OnForget() {
	s := n.share
	s.absent.Take(&n.names)
	if n.isPrivate {
		s.mounts.Load().Forget(n)
	}
	s.mu.Lock()
	old := n.binding
	n.binding = binding{}
	if s.byHostID[old.hostID] == n {
		delete(s.byHostID, old.hostID)
	} else if s.orphans[n.InodeNumber()] == n {
		delete(s.orphans, n.InodeNumber())
	}
	s.mu.Unlock()
	s.client.Forget(old.hostID, old.references)
}

func (n *node) boundID() uint64 {
	n.share.mu.Lock()
	defer n.share.mu.Unlock()
	return n.hostID
}

// nodeByHostID returns nil if the kernel does not know the file.
func (s *share) nodeByHostID(id uint64) *node {
	if id == s.root.hostID {
		return s.root
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byHostID[id]
}

// idFor returns the node's number with the fsd of an epoch, or zero if its name leads to another file now.
func (n *node) idFor(epoch uint32) uint64 {
	s := n.share
	if id := n.boundID(); n == s.root || fsdclient.EpochOf(id) == epoch {
		return id
	}
	name, parent := n.Parent()
	if parent == nil {
		return 0
	}
	reply, errno := nodeOf(parent).callName(name, fsdclient.MayRetry, fsdclient.FillLookup)
	if errno != 0 {
		return 0
	}
	s.mu.Lock()
	if n.hostID == 0 && s.orphans[n.InodeNumber()] == nil {
		s.orphans[n.InodeNumber()] = n
	}
	s.mu.Unlock()
	found := n.bind(context.Background(), reply.Node(), n.share.attrOf(reply))
	if found == n {
		return reply.Node()
	}
	if _, foundParent := found.Parent(); foundParent == nil {
		found.OnForget() // The kernel does not know that other file, so it would never forget it.
	}
	return 0
}
