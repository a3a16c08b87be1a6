package fusemount

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/internal/lockset"
)

type rawFS struct {
	fuse.RawFileSystem
	config Config
}

// Init keeps the library from taking the server in the place of the Mount.
func (rawFS) Init(*fuse.Server) {}

// GetAttr lets the root be a file, which the library would not.
func (r rawFS) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	defer r.setKind(out)
	return r.RawFileSystem.GetAttr(cancel, in, out)
}

func (r rawFS) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	defer r.setKind(out)
	return r.RawFileSystem.SetAttr(cancel, in, out)
}

func (r rawFS) setKind(out *fuse.AttrOut) {
	if r.config.IsFile {
		out.Mode = out.Mode&^syscall.S_IFMT | syscall.S_IFREG
	}
}

// Writev marks an append by inverting its offset, which is only where the kernel last saw the file end.
func (r rawFS) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	if in.Flags&syscall.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0 {
		in.Offset = ^in.Offset
	}
	return r.RawFileSystem.Writev(cancel, in, data)
}

// Flush follows each close. Where locks are the host's too, that ends the process's byte-range locks on the file, and
// every write has gone to fsd at once. Elsewhere the node may have put writes off.
func (r rawFS) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if !r.config.SharesLocks {
		return r.RawFileSystem.Flush(cancel, in)
	}
	all := fuse.FileLock{Typ: syscall.F_UNLCK, End: lockset.MaxOffset}
	return r.SetLk(cancel, &fuse.LkIn{InHeader: in.InHeader, Fh: in.Fh, Owner: in.LockOwner, Lk: all})
}

// Lookup has the kernel cache an absence for as long as the node says. The library would not cache it at all.
func (r rawFS) Lookup(cancel <-chan struct{}, header *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	status := r.RawFileSystem.Lookup(cancel, header, name, out)
	if status == fuse.ENOENT && out.EntryTimeout() == LongCache {
		return fuse.OK
	}
	return status
}

// OpenDir tells the kernel not to open directories. It then keeps their listings, and answers from those with no
// request at all.
func (rawFS) OpenDir(<-chan struct{}, *fuse.OpenIn, *fuse.OpenOut) fuse.Status { return fuse.ENOSYS }

// withOpenDir opens a directory for the library, for the length of one request.
func (r rawFS) withOpenDir(cancel <-chan struct{}, header fuse.InHeader, use func(fh uint64) fuse.Status) fuse.Status {
	var open fuse.OpenOut
	if status := r.RawFileSystem.OpenDir(cancel, &fuse.OpenIn{InHeader: header}, &open); !status.Ok() {
		return status
	}
	defer r.ReleaseDir(&fuse.ReleaseIn{InHeader: header, Fh: open.Fh})
	return use(open.Fh)
}

func (r rawFS) ReadDirPlus(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return r.withOpenDir(cancel, in.InHeader, func(fh uint64) fuse.Status {
		in.Fh = fh
		return r.RawFileSystem.ReadDirPlus(cancel, in, out)
	})
}

func (r rawFS) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return r.withOpenDir(cancel, in.InHeader, func(fh uint64) fuse.Status {
		in.Fh = fh
		return r.RawFileSystem.FsyncDir(cancel, in)
	})
}
