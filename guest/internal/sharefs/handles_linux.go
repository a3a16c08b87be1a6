package sharefs

import (
	"bytes"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/schemas/files"
)

// These are the requests about open files and folders. Every write goes to fsd at once, so there
// is nothing to flush.

func access(flags uint32) files.Access {
	switch flags & syscall.O_ACCMODE {
	case syscall.O_RDONLY:
		return files.Access_read
	case syscall.O_WRONLY:
		return files.Access_write
	}
	return files.Access_readWrite
}

func (fs *fileSystem) handle(handle uint64, fill func(files.Request) error) (files.Reply, fuse.Status) {
	return fs.host.call(0, func(r files.Request) error {
		r.SetHandle(handle)
		return fill(r)
	})
}

func (fs *fileSystem) close(handle uint64) {
	fs.handle(handle, func(r files.Request) error { r.SetClose(); return nil })
}

func (fs *fileSystem) Create(_ cancel, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	reply, result := fs.entry(in.NodeId, name, &out.EntryOut, func(r files.Request) error {
		r.SetCreate()
		r.Create().SetMode(uint16(in.Mode))
		r.Create().SetAccess(access(in.Flags))
		r.Create().SetExclusive(in.Flags&syscall.O_EXCL != 0)
		r.Create().SetTruncate(in.Flags&syscall.O_TRUNC != 0)
		return nil
	})
	out.Fh = reply.Handle()
	return result
}

func (fs *fileSystem) Open(_ cancel, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	reply, result := fs.host.call(fs.node(in.NodeId), func(r files.Request) error { r.SetOpen(access(in.Flags)); return nil })
	out.Fh = reply.Handle()
	return result
}

func (fs *fileSystem) Read(_ cancel, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	reply, result := fs.handle(in.Fh, func(r files.Request) error {
		r.SetRead()
		r.Read().SetOffset(in.Offset)
		r.Read().SetSize(in.Size)
		return nil
	})
	data, _ := reply.Data()
	return fuse.ReadResultData(data), result
}

func (fs *fileSystem) Write(_ cancel, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	reply, result := fs.handle(in.Fh, func(r files.Request) error {
		r.SetWrite()
		r.Write().SetOffset(in.Offset)
		return r.Write().SetData(data)
	})
	return reply.Written(), result
}

func (fs *fileSystem) Writev(c cancel, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	return fs.Write(c, in, bytes.Join(data, nil))
}

// Flush tells the kernel not to ask again.
func (fs *fileSystem) Flush(cancel, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

func (fs *fileSystem) Fsync(_ cancel, in *fuse.FsyncIn) fuse.Status {
	return status(fs.handle(in.Fh, func(r files.Request) error { r.SetSync(); return nil }))
}

func (fs *fileSystem) Release(_ cancel, in *fuse.ReleaseIn) { fs.close(in.Fh) }

// A listing is what fsd has said of an open folder. The kernel's offsets index it.
type listing struct {
	entries  []fuse.DirEntry
	complete bool
}

func (fs *fileSystem) OpenDir(c cancel, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	result := fs.Open(c, in, out)
	if result.Ok() {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		fs.listings[out.Fh] = &listing{}
	}
	return result
}

// ReadDir needs no lock on the listing: the kernel reads each open folder one call at a time.
func (fs *fileSystem) ReadDir(_ cancel, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	fs.mu.Lock()
	l := fs.listings[in.Fh]
	fs.mu.Unlock()
	if in.Offset == 0 {
		*l = listing{}
	}
	for in.Offset >= uint64(len(l.entries)) && !l.complete {
		reply, result := fs.handle(in.Fh, func(r files.Request) error { r.SetList(l.entries == nil); return nil })
		if !result.Ok() {
			return result
		}
		entries, _ := reply.Entries()
		for i := range entries.Len() {
			name, _ := entries.At(i).Name()
			l.entries = append(l.entries, fuse.DirEntry{Name: string(name), Ino: entries.At(i).Inode(), Mode: entries.At(i).Mode()})
		}
		l.complete = entries.Len() == 0
	}
	for _, entry := range l.entries[min(in.Offset, uint64(len(l.entries))):] {
		if !out.AddDirEntry(entry) {
			break
		}
	}
	return fuse.OK
}

func (fs *fileSystem) FsyncDir(c cancel, in *fuse.FsyncIn) fuse.Status { return fs.Fsync(c, in) }

func (fs *fileSystem) ReleaseDir(in *fuse.ReleaseIn) {
	fs.mu.Lock()
	delete(fs.listings, in.Fh)
	fs.mu.Unlock()
	fs.close(in.Fh)
}
