package sharefs

import (
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/fsdclient"
	"quoll/schemas/files"
)

// A cacheScope is what the kernel is to drop of a file, as the offset that FUSE takes for it.
type cacheScope int64

const (
	everything     cacheScope = 0
	attributesOnly cacheScope = -1
)

func (n *node) invalidate(scope cacheScope) {
	n.recent.Store(nil)
	_ = n.NotifyContent(int64(scope), 0) // It fails only if the kernel has nothing to drop.
}

func (n *node) DropPages() {
	n.share.mounted.Load().KeepReading() // The kernel writes them back first.
	n.invalidate(everything)
}

func (n *node) invalidateEntry(name string) {
	_ = n.NotifyEntry(name) // It fails only if the kernel has nothing to drop.
}

// invalidateForNotice is invalidate, once no revalidation is under way.
func (n *node) invalidateForNotice(scope cacheScope) {
	n.revalidating.Lock()
	defer n.revalidating.Unlock()
	n.invalidate(scope)
}

// revalidate makes a call that asks whether the kernel's cache of the file is stale, and drops that if so. If the
// reply brings the file's contents, it caches those.
func (n *node) revalidate(call func() (files.Reply, syscall.Errno)) (files.Reply, syscall.Errno) {
	n.revalidating.Lock()
	defer n.revalidating.Unlock()
	truncations := n.truncations.Load()
	reply, errno := call()
	if errno != 0 {
		return reply, errno
	}
	id := n.boundID()
	// A new fsd cannot tell, since it does not know what the last one served.
	isRebound := n.validatedID != 0 && n.validatedID != id
	if reply.Stale() || isRebound {
		n.DropPages()
		n.syncSize()
	} else if n.size.IsInDoubt() {
		n.invalidate(attributesOnly)
		n.syncSize()
	}
	n.validatedID = id
	if contents, _ := reply.Data(); len(contents) > 0 { // fsd is trusted.
		_ = n.WriteCache(0, contents) // Otherwise the kernel reads the file.
		if n.truncations.Load() != truncations || truncations%2 == 1 {
			n.invalidate(everything)
		}
	}
	return reply, 0
}

// A recentAttr is what fsd said of a file after a change.
type recentAttr struct {
	attr    *fsdclient.Attr
	version fsdclient.Version
}

func (n *node) scope() fsdclient.Scope {
	if n.IsDir() {
		return fsdclient.Dirs
	}
	return fsdclient.Files
}

// noteRecent saves the request for attributes that the kernel makes after a change.
func (n *node) noteRecent(attr *fsdclient.Attr, version fsdclient.Version) {
	if attr.Watched && version != 0 {
		n.recent.Store(&recentAttr{attr, version})
	}
}

// currentAttr asks fsd, unless nothing can have changed since noteRecent.
func (n *node) currentAttr() (*fsdclient.Attr, syscall.Errno) {
	if recent := n.recent.Load(); recent != nil && recent.version == n.share.client.Version(n.scope()) {
		return recent.attr, 0
	}
	reply, errno := n.call(fsdclient.MayRetry, fsdclient.FillGetAttr)
	return n.share.attrOf(reply), errno
}

// syncSize follows the dropping of the file's attributes. Its caller holds revalidating, which keeps notices and
// replays away.
func (n *node) syncSize() {
	fd, err := n.OpenInMountClone(unix.O_PATH)
	if err != nil {
		return // It has lost its name, so nobody else can open it.
	}
	defer unix.Close(fd)
	n.size.Sync(fd, func() { n.invalidate(attributesOnly) })
}
