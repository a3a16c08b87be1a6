package sharefs

import (
	"context"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/caller"
	"quoll/guest/internal/fsdclient"
	"quoll/schemas/files"
)

// A listing can bring the kernel its entries' attributes, a page of them for the cost of one look-up. But git and make
// ask for each file without listing anything. So the server lists a directory itself when somebody seems to do that.

const (
	// listAheadBytes is how much of a directory's size one look-up is worth listing.
	listAheadBytes = 4096

	// listAheadTimeout bounds the wait for that listing, which a change to the directory can hold up.
	listAheadTimeout = 250 * time.Millisecond

	// An entry takes entryOverhead and its name of a request's pageSize bytes.
	pageSize, entryOverhead = 4096, 152
)

// listAhead must come before the look-up of a name on the host.
func (n *node) listAhead(ctx context.Context, name string) {
	due := max(int64(n.lastAttr.Load().Size()/listAheadBytes), 1)
	if n.lookups.Load() != due || !n.watched.Load() || n.share.replayOf(ctx) != nil {
		return
	}
	n.lookups.Add(1)
	// Any other call may hold the directory's lock.
	if caller.Of(callerOf(ctx)).Kind != caller.Stat || !n.awaited.CompareAndSwap(nil, &name) {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer n.awaited.Store(nil)
		fd, err := n.OpenInMountClone(unix.O_RDONLY | unix.O_DIRECTORY)
		buffer := make([]byte, pageSize)
		for size := 1; err == nil && size > 0; {
			size, err = unix.Getdents(fd, buffer)
		}
		_ = unix.Close(fd) // It may not be open.
	}()
	select {
	case <-done:
	case <-time.After(listAheadTimeout):
	}
}

// Lookup gives the kernel the attributes of the entry that Readdirent has just returned. It need not: the rest of a
// long listing has none, until somebody shows an interest in them.
func (l *listing) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	n := l.node
	if n.isPrivate {
		return n.lookUpPrivate(ctx, name, out)
	}
	if l.found == nil && (l.offset == 0 || n.lookups.Load() > 0) {
		l.findPage(name)
	}
	found, isFound := l.found[name]
	if awaited := n.awaited.Load(); !isFound || awaited != nil && *awaited == name {
		return nil, syscall.ENOENT // The kernel would wait for the look-up of that name.
	}
	delete(l.found, name)
	attr, _ := found.Attr() // fsd is trusted.
	return n.enter(ctx, name, found.Node(), attr, out).EmbeddedInode(), 0
}

// findPage looks up a name, and those that follow it in this request.
func (l *listing) findPage(first string) {
	l.found = map[string]files.Found{}
	var names []string
	room := pageSize
	for _, entry := range append([]fuse.DirEntry{{Name: first}}, l.rest[:min(len(l.rest), pageSize/entryOverhead)]...) {
		room -= entryOverhead + len(entry.Name)
		if room > 0 && !l.node.isPrivateName(entry.Name) {
			names = append(names, entry.Name)
		}
	}
	reply, _ := l.node.call(fsdclient.MayRetry, fsdclient.FillLookupAll(names)) // With an error, none is found.
	all, _ := reply.Found()
	for i := range all.Len() {
		if all.At(i).Node() != 0 {
			l.found[names[i]] = all.At(i)
		}
	}
}
