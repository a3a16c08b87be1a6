package vfs

import (
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/guestcache"
	"quoll/fsd/internal/tree"
)

// maxDepth bounds the walk to a node. It is as deep as a path of PATH_MAX can go.
const maxDepth = 2048

// An identity tells files apart, as far as the host's file system does.
type identity struct {
	Share  *Share
	Kind   uint32
	device uint64
	inode  uint64

	// Under a layer, each name of a hard-linked file is a file of its own, since it is copied up by itself.
	// These are that name and the ID of its directory.
	aliasDir  uint64
	aliasName string
}

func identify(share *Share, stat *tree.Stat) identity {
	return identity{Share: share, Kind: stat.Kind(), device: stat.Device(), inode: stat.Ino}
}

func (d *Dir) identify(e tree.Entry, stat *tree.Stat) identity {
	id := identify(d.Share, stat)
	if e.Dir == d.Lower && id.Kind != tree.Dir && stat.Nlink > 1 {
		id.aliasDir = d.Node.ID
		id.aliasName = e.Name
	}
	return id
}

// A Node is a file that the guest knows. It holds no descriptor, only the place where the file was last seen, so a
// directory that the host moves out of the share is out of reach at once.
type Node struct {
	identity
	ID uint64

	// Inode is the file's number in the guest.
	Inode uint64

	// Parent is nil for a share's root.
	Parent *Node
	Name   string

	// The server keeps these for each node, and this package does not read them. Watch is zero unless the directory
	// has an inotify watch, and Watched says that every change which the host makes in it is reported.
	Watch   int
	Watched bool
	Cache   guestcache.File

	references uint64
	children   int
	handles    []*Handle

	// pin keeps the file open while it could not be opened again: see setMode and KeepReplaced.
	pin      *Handle
	keptLink *keptLink

	search search

	// isHeld says that the file is in the share's Held, or has never had a name.
	isHeld bool

	// checkedLinks is how many names the file had when none of them was found to be protected.
	checkedLinks uint64
}

// Node returns the node with an ID, or fails with ESTALE.
func (fs *FS) Node(id uint64) (*Node, error) {
	if n := fs.byID[id]; n != nil {
		return n, nil
	}
	return nil, unix.ESTALE
}

// Known returns the node of a file that Find has returned, or nil if the guest does not know it.
func (fs *FS) Known(d *Dir, e tree.Entry, stat *tree.Stat) *Node {
	return fs.byIdentity[d.identify(e, stat)]
}

// Remember counts a reference to a file that Find has returned, and makes its node if there is none.
func (fs *FS) Remember(d *Dir, e tree.Entry, stat *tree.Stat) (*Node, error) {
	id := d.identify(e, stat)
	n := fs.byIdentity[id]
	if n == nil {
		if !fs.hasRoomForNode() {
			return nil, unix.ENOMEM
		}
		n = &Node{identity: id, ID: fs.newID(), Inode: d.Share.GuestInode(stat)}
		fs.byID[n.ID] = n
		fs.byIdentity[id] = n
	}
	if err := fs.setParent(n, d.Node, e.Name); err != nil {
		return nil, err
	}
	n.references++
	n.keptLink = nil
	n.isHeld = e.Dir == d.Held
	return n, nil
}

// Retain keeps a node until release is called, though the guest may forget it.
func (fs *FS) Retain(n *Node) (release func()) {
	n.references++
	return func() { fs.Forget(n.ID, 1) }
}

// IsOpen reports whether the guest has the file open.
func (n *Node) IsOpen() bool { return len(n.handles) > 0 }

// HasWriter reports whether the guest has the file open for writing.
func (n *Node) HasWriter() bool {
	return slices.ContainsFunc(n.handles, func(h *Handle) bool { return h.Writable })
}

// IsUnnamed reports whether the file is from CreateUnnamed, and has not been given a name.
func (n *Node) IsUnnamed() bool { return n.Parent != nil && n.Name == "" }

// Follow makes a node, and all that is open on it, stand for the copy of its file that is at e.
func (fs *FS) Follow(n *Node, d *Dir, e tree.Entry) error {
	stat, err := e.Stat()
	if err != nil {
		return err
	}
	if fs.byIdentity[n.identity] == n {
		delete(fs.byIdentity, n.identity)
	}
	n.identity = d.identify(e, stat)
	n.isHeld = e.Dir == d.Held
	fs.byIdentity[n.identity] = n
	reopened := map[int]int{}
	for _, h := range n.handles {
		if _, done := reopened[h.FD]; !done {
			reopened[h.FD] = reopen(e, stat, h.Writable)
		}
	}
	for _, h := range n.handles {
		h.FD = reopened[h.FD]
		h.appending = false
	}
	// Nothing may be changed through an old descriptor, even if the copy cannot be opened.
	for old := range reopened {
		fs.lockedRanges.Forget(old)
		tree.Close(old)
	}
	return nil
}

// reopen returns tree.NoFD if it fails. A file's mode does not bind one who already has it open for writing.
func reopen(e tree.Entry, stat *tree.Stat, writable bool) int {
	reader, err := e.Open(unix.O_RDONLY, 0)
	if err != nil || !writable {
		return reader
	}
	defer tree.Close(reader)
	mode := tree.Permissions(stat.FullMode())
	if mode&unix.S_IWUSR == 0 && unix.Fchmod(reader, mode|unix.S_IWUSR) == nil {
		defer func() { _ = unix.Fchmod(reader, mode) }() // It has just worked.
	}
	writer, _ := e.Open(unix.O_RDWR, 0)
	return writer
}

func (fs *FS) hasRoomForNode() bool {
	count := len(fs.byID)
	return count < fs.Limits.Nodes && (count < fs.Limits.UnmeasuredNodes || !fs.Limits.Memory.Over())
}

// Forget drops references to a node, if it exists.
func (fs *FS) Forget(id, count uint64) {
	if n := fs.byID[id]; n != nil {
		n.references -= min(count, n.references)
		fs.dropIfUnused(n)
	}
}

// Relocate notes the place of whatever now has that name, and returns its node if the guest knows it.
func (fs *FS) Relocate(d *Dir, name string) *Node {
	e, stat, err := d.Find(name)
	if err != nil {
		return nil
	}
	n := fs.Known(d, e, stat)
	if n != nil {
		_ = fs.setParent(n, d.Node, name) // If this fails, the node is stale until it is looked up again.
	}
	return n
}

func (fs *FS) setParent(n, parent *Node, name string) error {
	for above := parent; above != nil; above = above.Parent {
		if above == n {
			return unix.ELOOP // There is a bind mount, or the host has been moving directories meanwhile.
		}
	}
	old := n.Parent
	n.Parent = parent
	n.Name = name
	parent.children++
	if old != nil {
		old.children--
		fs.dropIfUnused(old)
	}
	return nil
}

// dropIfUnused drops n, and then its parents, for as long as nothing needs them.
func (fs *FS) dropIfUnused(n *Node) {
	for ; n.Parent != nil && n.references == 0 && n.children == 0; n = n.Parent {
		fs.unpin(n)
		if len(n.handles) > 0 {
			return
		}
		fs.onDrop(n)
		delete(fs.byID, n.ID)
		if fs.byIdentity[n.identity] == n {
			delete(fs.byIdentity, n.identity)
		}
		n.Parent.children--
	}
}

// NoteUnlinked notes that a file has lost the name e. If that was its last, the host may reuse its inode.
func (fs *FS) NoteUnlinked(d *Dir, e tree.Entry, stat *tree.Stat) {
	id := d.identify(e, stat)
	if stat.Nlink <= 1 || id.Kind == tree.Dir || id.aliasName != "" {
		delete(fs.byIdentity, id)
	}
}

// checkIs fails with ESTALE unless an open file is the one that n stands for.
func (n *Node) checkIs(fd int) error {
	stat, err := tree.Fstat(fd)
	if err != nil {
		return err
	}
	if stat.Device() != n.device || stat.Ino != n.inode || stat.Kind() != n.Kind {
		return unix.ESTALE
	}
	return nil
}

// Path returns the names that led to n when it was last seen.
func (n *Node) Path() []string {
	var names []string
	for step := n; step.Parent != nil && len(names) <= maxDepth; step = step.Parent {
		names = append(names, step.Name)
	}
	slices.Reverse(names)
	return names
}

// Stat goes through a handle if there is one, which still works once the file has no name.
// Its result is a value, so that it needs no allocation.
func (n *Node) Stat() (tree.Stat, error) {
	if n.keptLink != nil {
		return *n.keptLink.stat, nil
	}
	if len(n.handles) > 0 {
		stat, err := tree.Fstat(n.handles[0].FD)
		return *stat, err
	}
	var found tree.Stat
	err := n.WithEntry(ToRead, func(_ *Dir, _ tree.Entry, stat *tree.Stat) error {
		found = *stat
		return nil
	})
	return found, err
}

// ReadLink returns a symlink's target.
func (n *Node) ReadLink() ([]byte, error) {
	if n.keptLink != nil {
		return n.keptLink.target, nil
	}
	var target []byte
	err := n.WithEntry(ToRead, func(_ *Dir, e tree.Entry, _ *tree.Stat) (err error) {
		target, err = e.ReadLink()
		return err
	})
	return target, err
}
