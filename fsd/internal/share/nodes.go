// Package share serves files.capnp from folders on the host.
//
// It is confined by construction, with Landlock behind it: every file is reached from a root's
// descriptor, one checked name at a time, and never through a link.
package share

import (
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/rootlock"
	"quoll/fsd/internal/tree"
)

const (
	// maxNodes bounds what a guest can make us remember, at about 500 bytes each. Past it, ENOMEM.
	maxNodes = 1 << 20

	// maxDepth bounds the walk to a node. It is as deep as a path of PATH_MAX can go.
	maxDepth = 2048
)

// A Root is a shared folder.
type Root struct {
	FD       int
	Writable bool
	Rules    protect.Rules

	// Layer, if there is one, takes the guest's changes instead of the folder.
	Layer *layer.Layer

	// Label starts each path in a report of a refusal.
	Label string

	device      uint64
	unwatchable bool
	locks       rootlock.Held
	links       linkSurvey
}

// An identity tells files apart, as far as the host's file system does.
type identity struct {
	root   *Root
	device uint64
	inode  uint64
	kind   uint32

	// Under a layer, each name of a file is a file of its own, since it is copied up by itself.
	aliasIn uint64
	alias   string
}

func identify(root *Root, stat *tree.Stat) identity {
	return identity{root: root, device: stat.Device(), inode: stat.Ino, kind: stat.Kind()}
}

func (f *folder) identify(e tree.Entry, stat *tree.Stat) identity {
	id := identify(f.root, stat)
	if e.Dir == f.under && id.kind != tree.Dir && stat.Nlink > 1 {
		id.aliasIn, id.alias = f.id, e.Name
	}
	return id
}

// A node is a file that the guest knows. It holds no descriptor, only the place where the file was
// last seen, so a folder that the host moves out of the share is out of reach at once.
type node struct {
	identity
	id         uint64
	number     uint64 // its inode number in the guest
	parent     *node  // nil for a root
	name       string
	references uint64
	children   int
	handles    []*handle
	pin        *handle // see setMode and preserve
	kept       *keptLink
	watch      int
	watched    bool // every change that the host makes in this folder is reported
	move       *move
	cache      guestCache
	search     search
	links      uint64 // how many names it had when none was found to be guarded
}

type nodes struct {
	byID       map[uint64]*node
	byIdentity map[identity]*node
}

func (s *Server) node(id uint64) (*node, error) {
	if n := s.byID[id]; n != nil {
		return n, nil
	}
	return nil, unix.ESTALE
}

// remember counts a reference to the file that stat describes, which is e in f.
func (s *Server) remember(f *folder, e tree.Entry, stat *tree.Stat) (*node, error) {
	n := s.byIdentity[f.identify(e, stat)]
	if n == nil {
		if !s.hasRoomForNode() {
			return nil, unix.ENOMEM
		}
		n = &node{identity: f.identify(e, stat), id: s.newID(), number: f.root.inode(stat)}
		s.byID[n.id], s.byIdentity[n.identity] = n, n
	}
	if err := s.place(n, f.node, e.Name); err != nil {
		return nil, err
	}
	n.references, n.kept = n.references+1, nil
	return n, nil
}

func (s *Server) place(n, folder *node, name string) error {
	for above := folder; above != nil; above = above.parent {
		if above == n {
			return unix.ELOOP // A bind mount, or the host has been moving folders meanwhile.
		}
	}
	old := n.parent
	n.parent, n.name = folder, name
	folder.children++
	if old != nil {
		old.children--
		s.collect(old)
	}
	return nil
}

// collect drops n, and then its parents, for as long as nothing needs them.
func (s *Server) collect(n *node) {
	for ; n.parent != nil && n.references == 0 && n.children == 0; n = n.parent {
		s.unpin(n)
		if len(n.handles) > 0 {
			return
		}
		s.unwatch(n)
		s.forgetServed(n)
		delete(s.byID, n.id)
		if s.byIdentity[n.identity] == n {
			delete(s.byIdentity, n.identity)
		}
		n.parent.children--
	}
}

// gone notes that a file has lost a name. If that was its last, the host may reuse its inode.
func (s *Server) gone(id identity, stat *tree.Stat) {
	if stat.Nlink <= 1 || id.kind == tree.Dir || id.alias != "" {
		delete(s.byIdentity, id)
	}
}

func (n *node) is(fd int) error {
	stat, err := tree.Fstat(fd)
	if err == nil && (stat.Device() != n.device || stat.Ino != n.inode || stat.Kind() != n.kind) {
		return unix.ESTALE
	}
	return err
}
