package sharefs

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sort"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/fsdclient"
	"quoll/guest/internal/fusemount"
	"quoll/guest/internal/listahead"
	"quoll/schemas/files"
)

// A listing is a directory as one request reads it. The kernel does not open directories, so a request has only an
// offset. That is a hash of the last name: whatever is added or removed meanwhile, no other name is missed or given
// twice.
type listing struct {
	file
	offset      uint64
	rest        []fuse.DirEntry
	loaded      bool
	returnedAny bool

	// found has what fsd has said of the entries in this request, until the kernel takes it.
	found map[string]files.Found
}

func (n *node) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return &listing{file: file{node: n, access: files.Access_read}}, 0, 0
}

func (l *listing) Seekdir(_ context.Context, offset uint64) syscall.Errno {
	l.offset = offset
	return 0
}

func (l *listing) Readdirent(context.Context) (*fuse.DirEntry, syscall.Errno) {
	if !l.loaded {
		if errno := l.load(); errno != 0 {
			return nil, errno
		}
	}
	if len(l.rest) == 0 {
		if !l.returnedAny {
			l.node.kept.Store(nil) // The kernel has read to the end.
		}
		return nil, 0
	}
	entry := &l.rest[0] // The library only reads it.
	l.rest = l.rest[1:]
	l.returnedAny = true
	return entry, 0
}

// load reads the directory whole at its start, and leaves that with the node for the requests that follow.
func (l *listing) load() syscall.Errno {
	n := l.node
	kept := n.kept.Load()
	if kept == nil || l.offset == 0 && !n.isStillTrue(kept) {
		kept = &listahead.Kept{}
		if !n.hasPlaceholder() {
			kept.Version = n.share.client.Version(fsdclient.Files)
		}
		var errno syscall.Errno
		if kept.Entries, errno = l.readAll(); errno != 0 {
			return errno
		}
		kept.GaveAttributes = l.found != nil
		n.kept.Store(kept)
	} else if l.offset == 0 && kept.GaveAttributes {
		l.found = map[string]files.Found{}
	}
	all := kept.Entries
	l.rest = all[sort.Search(len(all), func(i int) bool { return all[i].Off > l.offset }):]
	l.loaded = true
	return 0
}

// isStillTrue reports whether a listing may serve from its start again. rm, for one, reads a little of each directory
// to see whether it is empty, and then all of it.
func (n *node) isStillTrue(kept *listahead.Kept) bool {
	client := n.share.client
	return kept.Version == client.Version(fsdclient.Files) && n.watched.Load() && client.IsCurrent() &&
		!n.hasPlaceholder()
}

// readAll returns the entries in the order of their offsets.
func (l *listing) readAll() (entries []fuse.DirEntry, errno syscall.Errno) {
	if l.node.isPrivate {
		entries, errno = fusemount.ListOnDisk(l.node.share.private.OnDisk(l.node.pathOf()))
	} else {
		entries, errno = l.listHost()
		entries = l.node.withPrivateEntries(entries)
	}
	fusemount.SortByOffset(entries)
	return entries, errno
}

// withPrivateEntries adds the directory's private entries to the host's, and drops those of the host's that they hide.
func (n *node) withPrivateEntries(host []fuse.DirEntry) []fuse.DirEntry {
	private, place := n.privateEntries(), n.place()
	isHidden := func(e fuse.DirEntry) bool {
		if e.Name == "." || e.Name == ".." {
			return false
		}
		if slices.ContainsFunc(private, func(p fuse.DirEntry) bool { return p.Name == e.Name }) {
			return true
		}
		return place != nil && place.MatchesPatterns(e.Name)
	}
	return append(slices.DeleteFunc(host, isHidden), private...)
}

func (l *listing) listHost() ([]fuse.DirEntry, syscall.Errno) {
	n := l.node
	notices := n.share.client.NoticeCount()
	version := n.share.client.Version(fsdclient.Dirs)
	var all []fuse.DirEntry
	var names []string
	for {
		reply, errno := n.call(fsdclient.MayRetry, func(r files.Request, epoch uint32) error {
			if fsdclient.EpochOf(l.handle) != epoch {
				all, names, l.handle = nil, nil, 0 // A new fsd starts again.
			}
			r.SetHandle(l.handle)
			r.SetList(all == nil)
			if n.ahead.WantsAttributes(l.offset == 0) {
				r.SetWithFound(listahead.MaxPage)
			}
			return nil
		})
		if errno != 0 {
			return nil, errno
		}
		l.handle = cmp.Or(l.handle, reply.Handle())
		entries, _ := reply.Entries() // fsd is trusted.
		for i := range entries.Len() {
			entry := entries.At(i)
			name, _ := entry.Name()
			names = append(names, string(name))
			all = append(all, fuse.DirEntry{Name: names[len(names)-1], Ino: entry.Inode(), Mode: entry.Mode()})
		}
		if reply.Last() {
			if reply.HasFound() {
				l.takeFound(names, reply)
			}
			if attr := n.share.attrOf(reply); attr.Watched {
				n.noteRecent(attr, version) // The kernel asks for its new time of access.
				n.share.absent.NoteListed(&n.names, names, notices)
			} else { // No notice will say when the kernel's copy is stale.
				time.AfterFunc(fusemount.BriefCache, n.dropListing)
			}
			return all, 0
		}
	}
}

// dropListing has the kernel ask again for a directory's entries and attributes.
func (n *node) dropListing() {
	n.kept.Store(nil)
	n.invalidate(everything)
}

func (l *listing) Fsyncdir(ctx context.Context, flags uint32) syscall.Errno {
	n := l.node
	if !n.isPrivate {
		n.share.deferred.Flush()
		return l.Fsync(ctx, flags)
	}
	dir, err := os.Open(n.share.private.OnDisk(n.pathOf()))
	if err != nil {
		return fs.ToErrno(err)
	}
	defer dir.Close()
	return fs.ToErrno(dir.Sync())
}

func (l *listing) Releasedir(context.Context, uint32) {
	for _, unused := range l.found {
		l.node.share.client.Forget(unused.Node(), 1)
	}
	l.Unref()
}
