// Package vfs is the file system that one guest sees: the nodes that it has looked up and the files that it has open,
// over the host's directories and their layers. It distrusts the guest, and expects the host and other VMs to move
// files at any time.
//
// It is confined by construction, with Landlock behind it: every file is reached from a root's descriptor, one checked
// name at a time, and never through a symlink. Nothing here may be used by two goroutines at once.
package vfs

import (
	"cmp"
	"fmt"
	"math/bits"
	"math/rand/v2"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/quota"
	"quoll/fsd/internal/rangelocks"
	"quoll/fsd/internal/rootlock"
	"quoll/fsd/internal/trail"
	"quoll/fsd/internal/tree"
	"quoll/internal/ipc/filewire"
	"quoll/internal/membudget"
)

// A Share is one of the host's directories, with what the guest may do in it.
type Share struct {
	FD       int
	Writable bool
	Rules    protect.Rules

	// Layer, if there is one, takes the guest's changes in place of the directory.
	Layer *layer.Layer

	// Held, in a share whose directory takes the guest's changes, has those that the directory must not get.
	// History has what the changes destroyed. This package only reads the one, and does not use the other.
	Held    *layer.Layer
	History *history.Recorder

	// Trail, if there is one, keeps directories open between requests. Whoever sets it must clear it in time.
	Trail *trail.Trail

	// Label starts each path in a report of a refusal.
	Label string

	root      *Node
	device    uint64
	rootLocks rootlock.Held
	hardLinks hardLinkScan
}

// AnyLayer returns the share's Layer or its Held, of which it has at most one, or nil.
func (s *Share) AnyLayer() *layer.Layer { return cmp.Or(s.Layer, s.Held) }

// GuestInode keeps the inode numbers of a file system that is mounted inside the share apart from the share's own.
func (s *Share) GuestInode(stat *tree.Stat) uint64 {
	return stat.Ino ^ bits.Reverse64(stat.Device()^s.device)
}

// Limits bound what a guest can make fsd keep or do.
type Limits struct {
	// Nodes bounds the files that the guest knows, at about 500 bytes each. Past it, a look-up fails with ENOMEM.
	Nodes int

	// Memory, if set, also refuses new nodes while it is exceeded. Only the guest can let go of a node, and whatever
	// else it can make fsd keep has a small limit.
	Memory *membudget.Budget

	// UnmeasuredNodes is so few that Memory need not be consulted.
	UnmeasuredNodes int

	// Handles bounds the open files, within fsd's limit on descriptors. Past it, an open fails with EMFILE.
	Handles int

	// LockedRanges bounds the byte ranges that the host's kernel keeps locked. Past it, a lock fails with ENOLCK.
	// A flock needs no limit of its own, since a handle has at most one.
	LockedRanges int

	// ScannedEntries bounds one scan of a share. Past it, the change that needed the scan is refused.
	ScannedEntries int
}

var defaultLimits = Limits{
	Nodes:           1 << 20,
	UnmeasuredNodes: 1 << 14,
	Handles:         8000,
	LockedRanges:    4096,
	ScannedEntries:  1 << 20,
}

// An FS is all the shares of one guest.
type FS struct {
	// Roots has the root of each share. Their IDs count from 1.
	Roots []*Node

	// Epoch is different for each fsd, and never zero. It is the upper half of every other ID.
	Epoch uint32

	Limits Limits
	Quota  quota.Quota

	lastID     uint32
	byID       map[uint64]*Node
	byIdentity map[identity]*Node
	handles    map[uint64]*Handle
	onDrop     func(*Node)

	checked      checkedFile
	lockedRanges rangelocks.Table
}

// New returns an FS that knows only the shares' roots. It calls onDrop with each node as that ceases to exist.
func New(shares []Share, onDrop func(*Node)) (*FS, error) {
	fs := &FS{
		Epoch:      rand.Uint32() | 1,
		Limits:     defaultLimits,
		byID:       map[uint64]*Node{},
		byIdentity: map[identity]*Node{},
		handles:    map[uint64]*Handle{},
		onDrop:     onDrop,
	}
	fs.Quota.Unlinked = fs.unlinkedLayerFiles
	for i, share := range shares {
		if err := fs.addShare(&share); err != nil {
			return nil, fmt.Errorf("share %d: %w", i+1, err)
		}
	}
	return fs, nil
}

func (fs *FS) addShare(share *Share) error {
	stat, err := tree.Fstat(share.FD)
	if err != nil {
		return err
	}
	share.device = stat.Device()
	if share.Layer != nil {
		stat, err = tree.Fstat(share.Layer.Upper)
		if err != nil {
			return err
		}
	}
	root := &Node{identity: identify(share, stat), ID: uint64(len(fs.Roots) + 1), Inode: share.GuestInode(stat)}
	share.root = root
	fs.byID[root.ID] = root
	fs.Roots = append(fs.Roots, root)
	if changes := share.AnyLayer(); changes != nil {
		fs.Quota.Dirs = append(fs.Quota.Dirs, changes.Dir)
	}
	if share.Rules.Protect {
		// This is done now so that no request leaves a descriptor behind. If it fails, each change tries again.
		_ = share.rootLocks.OpenOwn(share.FD)
		return rootlock.Mark(share.FD)
	}
	return nil
}

// newID returns a number that no node or handle has.
func (fs *FS) newID() uint64 {
	for {
		fs.lastID = max(fs.lastID+1, filewire.MaxShares+1) // The server has a use for the lower ones.
		id := uint64(fs.Epoch)<<32 | uint64(fs.lastID)
		if fs.byID[id] == nil && fs.handles[id] == nil {
			return id
		}
	}
}

// EndRequest must follow each of the guest's requests. It lets the fsds of other VMs make their changes again.
func (fs *FS) EndRequest() {
	for _, root := range fs.Roots {
		root.Share.Rules.EndRequest()
	}
	fs.ReleaseRootLocks()
}

// ReleaseRootLocks lets other VMs make their changes, and so voids every check so far.
func (fs *FS) ReleaseRootLocks() {
	fs.checked = checkedFile{}
	for _, root := range fs.Roots {
		root.Share.rootLocks.Release()
	}
}

// Statfs describes the space in a share. With a layer, that is the quota's.
func (fs *FS) Statfs(share *Share, stat *unix.Statfs_t) error {
	if share.Layer == nil {
		return unix.Fstatfs(share.FD, stat)
	}
	return fs.Quota.Statfs(share.Layer.Upper, stat)
}

// charge fails with ENOSPC unless the share's layer, if it has one, may grow by that much.
func (fs *FS) charge(share *Share, bytes int64) error {
	if share.Layer == nil {
		return nil
	}
	return fs.Quota.Charge(share.Layer.Upper, bytes)
}

// chargeFile is charge for the growth of one file, which may be held.
func (fs *FS) chargeFile(n *Node, bytes int64) error {
	if n.isHeld {
		return fs.Quota.Charge(n.Share.AnyLayer().Upper, bytes)
	}
	return fs.charge(n.Share, bytes)
}

func (fs *FS) unlinkedLayerFiles() []*tree.Stat {
	var found []*tree.Stat
	seen := map[*Node]bool{}
	for _, h := range fs.handles {
		if h.Node.Share.Layer == nil && !h.Node.isHeld || seen[h.Node] {
			continue
		}
		if stat, err := tree.Fstat(h.FD); err == nil && stat.Nlink == 0 {
			seen[h.Node] = true
			found = append(found, stat)
		}
	}
	return found
}
