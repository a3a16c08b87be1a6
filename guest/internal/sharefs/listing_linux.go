package sharefs

import (
	"cmp"
	"context"
	"hash/maphash"
	"os"
	"slices"
	"sort"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/schemas/files"
)

// The kernel is told not to open folders. It then keeps their listings, and answers from those with no
// request at all. So a read of a listing has only an offset, which is a hash of the last name: whatever
// is added or removed meanwhile, no other name is missed or given twice.

// unopened opens a folder for the library, for the length of each request.
type unopened struct{ fuse.RawFileSystem }

// Lookup has the kernel cache an absence for as long as the node says. The library would not cache it at all.
func (u unopened) Lookup(cancel <-chan struct{}, header *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	status := u.RawFileSystem.Lookup(cancel, header, name, out)
	if status == fuse.ENOENT && out.EntryTimeout() == longCache {
		return fuse.OK
	}
	return status
}

func (unopened) OpenDir(<-chan struct{}, *fuse.OpenIn, *fuse.OpenOut) fuse.Status { return fuse.ENOSYS }

func (u unopened) with(cancel <-chan struct{}, header fuse.InHeader, use func(handle uint64) fuse.Status) fuse.Status {
	var open fuse.OpenOut
	if status := u.RawFileSystem.OpenDir(cancel, &fuse.OpenIn{InHeader: header}, &open); !status.Ok() {
		return status
	}
	defer u.ReleaseDir(&fuse.ReleaseIn{InHeader: header, Fh: open.Fh})
	return use(open.Fh)
}

func (u unopened) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return u.with(cancel, in.InHeader, func(handle uint64) fuse.Status {
		in.Fh = handle
		return u.RawFileSystem.ReadDir(cancel, in, out)
	})
}

func (u unopened) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return u.with(cancel, in.InHeader, func(handle uint64) fuse.Status {
		in.Fh = handle
		return u.RawFileSystem.FsyncDir(cancel, in)
	})
}

// A listing is a folder as one request reads it.
type listing struct {
	file
	after uint64
	rest  []fuse.DirEntry // nil until the first entry is asked for
	gave  bool
}

func (n *node) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return &listing{file: file{node: n, access: files.Access_read}}, 0, 0
}

func (l *listing) Seekdir(_ context.Context, offset uint64) syscall.Errno {
	l.after = offset
	return 0
}

// Readdirent reads the folder whole at its start, and leaves that with the node until its end has been read.
func (l *listing) Readdirent(context.Context) (*fuse.DirEntry, syscall.Errno) {
	if l.rest == nil {
		all := l.node.listed.Load()
		if all == nil || l.after == 0 {
			entries, errno := l.read()
			if all = &entries; errno != 0 {
				return nil, errno
			}
			l.node.listed.Store(all)
		}
		l.rest = (*all)[sort.Search(len(*all), func(i int) bool { return (*all)[i].Off > l.after }):]
	}
	if len(l.rest) == 0 {
		if !l.gave {
			l.node.listed.Store(nil)
		}
		return nil, 0
	}
	entry := l.rest[0]
	l.rest, l.gave = l.rest[1:], true
	return &entry, 0
}

var offsetSeed = maphash.MakeSeed()

// read returns the entries in the order of their offsets.
func (l *listing) read() (entries []fuse.DirEntry, errno syscall.Errno) {
	n := l.node
	if n.private {
		entries, errno = n.listDisk()
	} else if entries, errno = l.listHost(); errno == 0 {
		private := n.privateEntries()
		entries = append(slices.DeleteFunc(entries, func(e fuse.DirEntry) bool {
			return e.Name != "." && e.Name != ".." && (slices.ContainsFunc(private, func(p fuse.DirEntry) bool { return p.Name == e.Name }) ||
				len(n.share.private) > 0 && n.share.meantPrivate(n.pathOf(e.Name)))
		}), private...)
	}
	for i, entry := range entries {
		if entries[i].Off = uint64(len(entry.Name)); entry.Name != "." && entry.Name != ".." {
			entries[i].Off = 3 + maphash.String(offsetSeed, entry.Name)>>2
		}
	}
	slices.SortFunc(entries, func(a, b fuse.DirEntry) int { return cmp.Compare(a.Off, b.Off) })
	return append([]fuse.DirEntry{}, entries...), errno
}

func (l *listing) listHost() (all []fuse.DirEntry, _ syscall.Errno) {
	if errno := l.open(); errno != 0 {
		return nil, errno
	}
	for epoch := uint32(0); ; {
		reply, errno := l.ask(func(r files.Request) error {
			if epochOf(r.Handle()) != epoch { // A new fsd starts again.
				all, epoch = nil, epochOf(r.Handle())
			}
			r.SetList(all == nil)
			return nil
		})
		if errno != 0 {
			return nil, errno
		}
		entries, _ := reply.Entries()
		for i := range entries.Len() {
			name, _ := entries.At(i).Name()
			all = append(all, fuse.DirEntry{Name: string(name), Ino: entries.At(i).Inode(), Mode: entries.At(i).Mode()})
		}
		if attr, _ := reply.Attr(); reply.Last() {
			if !attr.Watched() { // No notice will say when the kernel's copy is stale.
				time.AfterFunc(briefCache, l.node.dropListing)
			}
			return all, 0
		}
	}
}

func (n *node) listDisk() (all []fuse.DirEntry, _ syscall.Errno) {
	stream, errno := fs.NewLoopbackDirStream(n.onDisk())
	if errno != 0 {
		return nil, errno
	}
	defer stream.Close()
	for errno == 0 && stream.HasNext() {
		var entry fuse.DirEntry
		entry, errno = stream.Next()
		all = append(all, entry)
	}
	return all, errno
}

// dropListing has the kernel ask again for a folder's entries and attributes.
func (n *node) dropListing() {
	n.listed.Store(nil)
	_ = n.NotifyContent(0, 0) // The kernel may have forgotten it.
}

func (l *listing) Fsyncdir(ctx context.Context, flags uint32) syscall.Errno {
	if !l.node.private {
		return l.Fsync(ctx, flags)
	}
	folder, err := os.Open(l.node.onDisk())
	if err != nil {
		return fs.ToErrno(err)
	}
	defer folder.Close()
	return fs.ToErrno(folder.Sync())
}

func (l *listing) Releasedir(ctx context.Context, _ uint32) { _ = l.Release(ctx) }
