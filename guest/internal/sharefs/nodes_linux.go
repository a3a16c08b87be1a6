package sharefs

import (
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// cacheTime is how long the kernel may miss a change that the host made.
const cacheTime = time.Second

// A fileSystem is one share. The kernel's node and handle numbers are fsd's, but for the root.
// This file has the requests that are about names and attributes.
type fileSystem struct {
	fuse.RawFileSystem
	host     *client
	root     uint64
	path     string
	readOnly bool
	owner    fuse.Owner

	mu       sync.Mutex
	listings map[uint64]*listing
}

type cancel = <-chan struct{}

func (fs *fileSystem) node(id uint64) uint64 {
	if id == fuse.FUSE_ROOT_ID {
		return fs.root
	}
	return id
}

// named makes a request about a name in a folder.
func (fs *fileSystem) named(folder uint64, name string, fill func(files.Request) error) (files.Reply, fuse.Status) {
	if len(name) > unix.NAME_MAX {
		return files.Reply{}, fuse.Status(syscall.ENAMETOOLONG)
	}
	return fs.host.call(fs.node(folder), func(r files.Request) error {
		if err := r.SetName([]byte(name)); err != nil {
			return err
		}
		return fill(r)
	})
}

// entry is named for a request that answers with a node.
func (fs *fileSystem) entry(folder uint64, name string, out *fuse.EntryOut, fill func(files.Request) error) (files.Reply, fuse.Status) {
	reply, status := fs.named(folder, name, fill)
	if status.Ok() {
		out.NodeId, out.Attr = reply.Node(), fs.attr(reply)
		out.SetEntryTimeout(cacheTime)
		out.SetAttrTimeout(cacheTime)
	}
	return reply, status
}

func (fs *fileSystem) attr(reply files.Reply) fuse.Attr {
	a, _ := reply.Attr() // fsd is trusted.
	attr := fuse.Attr{Ino: a.Inode(), Size: a.Size(), Blocks: a.Blocks(), Mode: a.Mode(), Nlink: a.Links(), Owner: fs.owner, Blksize: files.MaxData}
	attr.SetTimes(new(time.Unix(0, a.Atime())), new(time.Unix(0, a.Mtime())), new(time.Unix(0, a.Ctime())))
	return attr
}

func status(_ files.Reply, status fuse.Status) fuse.Status { return status }

func (fs *fileSystem) Lookup(_ cancel, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return status(fs.entry(in.NodeId, name, out, func(r files.Request) error { r.SetLookup(); return nil }))
}

func (fs *fileSystem) Forget(node, count uint64) {
	_ = fs.host.send(fs.node(node), func(r files.Request) error { r.SetForget(count); return nil }, nil) // A dead fsd has forgotten.
}

func (fs *fileSystem) Mkdir(_ cancel, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return status(fs.entry(in.NodeId, name, out, func(r files.Request) error { r.SetMakeFolder(uint16(in.Mode)); return nil }))
}

func (fs *fileSystem) Symlink(_ cancel, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return status(fs.entry(in.NodeId, name, out, func(r files.Request) error { return r.SetSymlink([]byte(target)) }))
}

func (fs *fileSystem) Link(_ cancel, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return status(fs.entry(in.NodeId, name, out, func(r files.Request) error { r.SetLink(fs.node(in.Oldnodeid)); return nil }))
}

// Mknod makes regular files only: fsd makes no device, pipe or socket on the host.
func (fs *fileSystem) Mknod(c cancel, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	if in.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return fuse.EPERM
	}
	var created fuse.CreateOut
	result := fs.Create(c, &fuse.CreateIn{InHeader: in.InHeader, Flags: syscall.O_EXCL, Mode: in.Mode}, name, &created)
	if *out = created.EntryOut; result.Ok() {
		fs.close(created.Fh)
	}
	return result
}

func (fs *fileSystem) Unlink(_ cancel, in *fuse.InHeader, name string) fuse.Status {
	return status(fs.named(in.NodeId, name, func(r files.Request) error { r.SetRemove(); return nil }))
}

func (fs *fileSystem) Rmdir(_ cancel, in *fuse.InHeader, name string) fuse.Status {
	return status(fs.named(in.NodeId, name, func(r files.Request) error { r.SetRemoveFolder(); return nil }))
}

var renames = map[uint32]files.Rename{
	0: files.Rename_replace, unix.RENAME_NOREPLACE: files.Rename_keep, unix.RENAME_EXCHANGE: files.Rename_exchange,
}

func (fs *fileSystem) Rename(_ cancel, in *fuse.RenameIn, from, to string) fuse.Status {
	how, known := renames[in.Flags]
	if !known {
		return fuse.EINVAL
	}
	return status(fs.named(in.NodeId, from, func(r files.Request) error {
		r.SetRename()
		r.Rename().SetFolder(fs.node(in.Newdir))
		r.Rename().SetHow(how)
		return r.Rename().SetName([]byte(to))
	}))
}

func (fs *fileSystem) attributes(node uint64, out *fuse.AttrOut, fill func(files.Request) error) fuse.Status {
	reply, result := fs.host.call(fs.node(node), fill)
	if result.Ok() {
		out.Attr = fs.attr(reply)
		out.SetTimeout(cacheTime)
	}
	return result
}

func (fs *fileSystem) GetAttr(_ cancel, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return fs.attributes(in.NodeId, out, func(r files.Request) error { r.SetGetAttr(); return nil })
}

// SetAttr accepts a change of owner and ignores it, so that tar and cp -a work as root.
func (fs *fileSystem) SetAttr(_ cancel, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return fs.attributes(in.NodeId, out, func(r files.Request) error {
		change, err := r.NewSetAttr()
		if err != nil {
			return err
		}
		mode, hasMode := in.GetMode()
		size, hasSize := in.GetSize()
		atime, hasAtime := in.GetATime()
		mtime, hasMtime := in.GetMTime()
		change.SetHasMode(hasMode)
		change.SetMode(uint16(mode))
		change.SetHasSize(hasSize)
		change.SetSize(size)
		change.SetHasAtime(hasAtime)
		change.SetAtime(atime.UnixNano())
		change.SetHasMtime(hasMtime)
		change.SetMtime(mtime.UnixNano())
		return nil
	})
}

func (fs *fileSystem) Readlink(_ cancel, in *fuse.InHeader) ([]byte, fuse.Status) {
	reply, result := fs.host.call(in.NodeId, func(r files.Request) error { r.SetReadLink(); return nil })
	target, _ := reply.Data()
	return target, result
}

func (fs *fileSystem) StatFs(_ cancel, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	reply, result := fs.host.call(fs.root, func(r files.Request) error { r.SetSpace(); return nil })
	s, _ := reply.Space()
	*out = fuse.StatfsOut{
		Bsize: s.BlockSize(), Frsize: s.BlockSize(), Blocks: s.Blocks(), Bfree: s.BlocksFree(), Bavail: s.BlocksFree(),
		Files: s.Files(), Ffree: s.FilesFree(), NameLen: unix.NAME_MAX,
	}
	return result
}
