package sharefs

import (
	"context"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/caller"
	"quoll/guest/internal/fusemount"
	"quoll/guest/internal/privatedir"
	"quoll/guest/internal/privatemount"
	"quoll/internal/policy/paths"
)

// pathOf returns the path from the share's root to the node, or to names under it.
func (n *node) pathOf(names ...string) []string {
	if n.IsRoot() {
		return names
	}
	return append(strings.Split(n.Path(n.Root()), "/"), names...)
}

// place returns nil for a directory that has been removed.
func (n *node) place() *privatedir.Place {
	known := n.lastPlace.Load()
	if n == n.share.root {
		return known
	}
	name, parent := n.Parent()
	if parent == nil {
		return nil
	}
	above := nodeOf(parent).place()
	if above == nil {
		return nil
	}
	place := above.Child(name, known)
	n.lastPlace.Store(place)
	return place
}

// isPrivateName reports whether a name in the directory is on the guest's disk, or would be made there.
func (n *node) isPrivateName(name string) bool {
	if private := n.share.private; n.isPrivate || !private.HasPatterns() && !private.Exists() {
		return n.isPrivate
	}
	place := n.place()
	return place != nil && place.IsPrivate(name)
}

func (n *node) matchesPatterns(name string) bool {
	if n.isPrivate || !n.share.private.HasPatterns() {
		return n.isPrivate
	}
	place := n.place()
	return place != nil && place.MatchesPatterns(name)
}

// hasPlaceholder reports whether the directory may have private entries, or private files under it.
func (n *node) hasPlaceholder() bool {
	if n.isPrivate || !n.share.private.Exists() {
		return n.isPrivate
	}
	place := n.place()
	return place != nil && !place.IsBare()
}

func (n *node) keepsRefusedFile(name string) bool {
	return paths.IsRunByHostName(name) && privatedir.KeepsProtected(n.pathOf(name))
}

// child returns nil if the kernel does not know the name.
func (n *node) child(name string) *node {
	if inode := n.GetChild(name); inode != nil {
		return nodeOf(inode)
	}
	return nil
}

// isSpecial reports whether the node is a device, a pipe or a socket of the guest's. It may be nil.
func (n *node) isSpecial() bool {
	return n != nil && n.isPrivate && !n.IsDir() && n.Mode() != syscall.S_IFREG && n.Mode() != syscall.S_IFLNK
}

// touch notes in a directory's times that one of its private entries has come or gone.
func (n *node) touch() {
	if !n.isPrivate {
		host := n.lastAttr.Load().Attr
		_ = n.setAttrs(n.share.sidecar.Get(n.sidecar.Load()).Touched(host)) // The entry matters more.
	}
}

func (n *node) lookUpPrivate(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	known := n.child(name)
	child, errno := n.LoopbackNode.Lookup(ctx, name, out)
	if errno != 0 {
		return nil, errno
	}
	found := nodeOf(child)
	isKnown := known != nil && known.StableAttr() == found.StableAttr()
	if isKnown {
		found = known
	}
	if !n.notePrivateEntry(found, name, out) {
		return child, 0
	}
	n.share.mounted.Load().KeepReading() // To mount it takes look-ups.
	switch n.share.mounts.Load().LookUp(found, caller.ThreadOf(ctx), isKnown) {
	case privatemount.Cached:
		out.SetEntryTimeout(fusemount.LongCache)
	case privatemount.Stale:
		n.RmChild(name)
		return nil, syscall.ESTALE
	case privatemount.Uncached:
	}
	return child, 0
}

// settlePrivateEntry follows LoopbackNode's making of an entry, which ends with a chown to the caller.
func (n *node) settlePrivateEntry(name string, mode uint32, made *fuse.Attr) syscall.Errno {
	var parent fuse.AttrOut
	if !n.isPrivate {
		parent.Attr = n.lastShown()
	} else if errno := n.LoopbackNode.Getattr(context.Background(), nil, &parent); errno != 0 {
		return errno
	}
	return fs.ToErrno(n.share.private.Settle(n.pathOf(name), mode, parent.Attr, made))
}

// notePrivateEntry completes an answer of LoopbackNode's, and reports whether the entry is a directory to be mounted.
func (n *node) notePrivateEntry(child *node, name string, out *fuse.EntryOut) bool {
	out.SetEntryTimeout(fusemount.BriefCache)
	out.SetAttrTimeout(fusemount.BriefCache)
	if n.isPrivate || !child.IsDir() || n.share.mounts.Load() == nil || !n.matchesPatterns(name) {
		return false
	}
	n.hasPrivateDirs.Store(true)
	out.SetEntryTimeout(0)
	return true
}

func (n *node) noteLookupBesideMounts(ctx context.Context) {
	if n.hasPrivateDirs.Load() {
		n.share.mounts.Load().LookUpBeside(n.EmbeddedInode(), caller.ThreadOf(ctx))
	}
}

// A private directory is a privatemount.Dir.

func (n *node) Place() (path, onDisk string) {
	return strings.Join(n.pathOf(), "/"), n.share.private.OnDisk(n.pathOf())
}

func (n *node) renamePrivate(ctx context.Context, name string, to *node, newName string, flags uint32) syscall.Errno {
	if !to.isPrivateName(newName) && !to.keepsRefusedFile(newName) {
		if !n.child(name).isSpecial() || flags&unix.RENAME_EXCHANGE != 0 {
			return syscall.EXDEV
		}
		if errno := to.Unlink(ctx, newName); errno != 0 && errno != syscall.ENOENT {
			return errno
		}
	} else if to.child(newName).isSpecial() && !n.child(name).isSpecial() && !to.matchesPatterns(newName) {
		return syscall.EXDEV
	}
	if errno := to.prepareForPrivateEntry(); errno != 0 {
		return errno
	}
	defer to.touch()
	defer n.touch()
	return fs.ToErrno(n.share.private.Rename(n.pathOf(name), to.pathOf(newName), flags))
}

// prepareForPrivateEntry makes sure that the directory has a place on the guest's disk.
func (n *node) prepareForPrivateEntry() syscall.Errno {
	if n.isPrivate {
		return 0
	}
	return fs.ToErrno(n.share.private.MakePlaceholders(n.pathOf()))
}

// privateEntries lists those of the directory, or of one under it.
func (n *node) privateEntries(under ...string) []fuse.DirEntry {
	if !n.hasPlaceholder() {
		return nil
	}
	return n.share.private.Entries(n.pathOf(under...))
}
