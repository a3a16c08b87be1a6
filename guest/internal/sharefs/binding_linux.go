package sharefs

import (
	"context"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/schemas/files"
)

// The kernel's nodes outlast any one fsd. Each is bound to a node of the current fsd's when it is
// looked up, and bound again, by its name and inode number, when it is next used after a restart.

// A binding is guarded by its share's mu.
type binding struct {
	host       uint64
	references uint64
}

// bindings are one share's.
type bindings struct {
	mu               sync.Mutex
	epoch, lastEpoch uint32
	byHost           map[uint64]*node
	orphans          map[uint64]*node // those of earlier epochs, by inode number
	generation       uint64
	absentNames      int
}

func epochOf(id uint64) uint32 { return uint32(id >> 32) }

// bind counts the reference that a reply carries, and returns the node that it is to.
func (n *node) bind(ctx context.Context, reply files.Reply) *node {
	s := n.share
	attr, _ := reply.Attr() // fsd is trusted.
	kind := attr.Mode() & syscall.S_IFMT
	s.mu.Lock()
	defer s.mu.Unlock()
	epoch := epochOf(reply.Node())
	if epoch == s.lastEpoch { // This reply has outlived its fsd, and the next has answered another.
		return n.adopt(ctx, kind, attr.Inode())
	} else if epoch != s.epoch {
		for _, old := range s.byHost {
			s.orphans[old.StableAttr().Ino] = old
		}
		s.lastEpoch, s.epoch, s.byHost = s.epoch, epoch, map[uint64]*node{}
	}
	child := s.byHost[reply.Node()]
	if child == nil {
		child = n.adopt(ctx, kind, attr.Inode())
		delete(s.orphans, attr.Inode())
		s.byHost[reply.Node()], child.binding = child, binding{host: reply.Node()}
	}
	child.references++
	child.watched.Store(attr.Watched())
	child.lastMode.Store(attr.Mode())
	child.noteSize(attr.Size())
	return child
}

// adopt returns the orphan for a file, or else a new node. Its caller holds the share's mu.
func (n *node) adopt(ctx context.Context, kind uint32, inode uint64) *node {
	s := n.share
	child := s.orphans[inode]
	if child == nil || child.Mode() != kind {
		s.generation++
		child = s.newNode(false)
		n.NewInode(ctx, child, fs.StableAttr{Mode: kind, Ino: inode, Gen: s.generation})
	}
	return child
}

// OnForget unbinds the node. If a look-up has crossed it, its next use binds it again.
func (n *node) OnForget() {
	s := n.share
	n.takeAbsent()
	s.mu.Lock()
	old := n.binding
	if n.binding = (binding{}); s.byHost[old.host] == n {
		delete(s.byHost, old.host)
	} else if s.orphans[n.StableAttr().Ino] == n {
		delete(s.orphans, n.StableAttr().Ino)
	}
	s.mu.Unlock()
	s.host.forget(old.host, old.references)
}

func (n *node) hostID() uint64 {
	n.share.mu.Lock()
	defer n.share.mu.Unlock()
	return n.host
}

func (s *share) known(host uint64) *node {
	if host == s.root.host {
		return s.root
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byHost[host]
}

// current returns the node's number with the fsd of that epoch, or zero if its name leads to another file now.
func (n *node) current(epoch uint32) uint64 {
	s := n.share
	if id := n.hostID(); n == s.root || epochOf(id) == epoch {
		return id
	}
	name, parent := n.Parent()
	if parent == nil {
		return 0
	}
	reply, errno := parent.Operations().(*node).named(name, again, lookUp)
	if errno != 0 {
		return 0
	}
	s.mu.Lock()
	if ino := n.StableAttr().Ino; n.host == 0 && s.orphans[ino] == nil {
		s.orphans[ino] = n
	}
	s.mu.Unlock()
	if found := n.bind(context.Background(), reply); found != n {
		if _, known := found.Parent(); known == nil {
			found.OnForget()
		}
		return 0
	}
	return reply.Node()
}

// A repeat says whether a request may be made again if fsd died before it answered.
type repeat bool

const once, again repeat = false, true

// ask makes a request about the node. fill gets the epoch, in case it names another node too.
func (n *node) ask(may repeat, fill func(files.Request, uint32) error) (files.Reply, syscall.Errno) {
	return n.share.host.call(may, func(r files.Request, epoch uint32) error {
		r.SetNode(n.current(epoch))
		return fill(r, epoch)
	})
}

// named makes a request about a name in the folder.
func (n *node) named(name string, may repeat, fill func(files.Request, uint32) error) (files.Reply, syscall.Errno) {
	if len(name) > syscall.NAME_MAX {
		return files.Reply{}, syscall.ENAMETOOLONG
	}
	return n.ask(may, func(r files.Request, epoch uint32) error {
		if err := r.SetName([]byte(name)); err != nil {
			return err
		}
		return fill(r, epoch)
	})
}

// entry is named for a request that answers with a node.
func (n *node) entry(ctx context.Context, name string, out *fuse.EntryOut, may repeat, fill func(files.Request, uint32) error) (*fs.Inode, files.Reply, syscall.Errno) {
	reply, errno := n.named(name, may, func(r files.Request, epoch uint32) error {
		r.SetThread(callerOf(ctx))
		return fill(r, epoch)
	})
	if errno != 0 {
		return nil, reply, errno
	}
	n.notePresent(name)
	cacheTime := n.share.describe(reply, &out.Attr)
	out.SetEntryTimeout(cacheTime)
	out.SetAttrTimeout(cacheTime)
	return n.bind(ctx, reply).EmbeddedInode(), reply, 0
}

func lookUp(r files.Request, _ uint32) error {
	r.SetLookup()
	return nil
}
