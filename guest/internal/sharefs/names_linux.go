package sharefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// These are the requests about a name in a folder.

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if r := n.share.replaying(ctx); r != nil && r.about(n, name) {
		return r.lookUp(ctx, out)
	}
	if n.holdsPrivately(name) {
		return cached(out)(n.LoopbackNode.Lookup(ctx, name, out))
	}
	child, _, errno := n.entry(ctx, name, out, again, lookUp)
	if errno == syscall.ENOENT && n.noteAbsent(name) {
		out.SetEntryTimeout(longCache)
	} else if errno == syscall.ENOENT {
		out.SetEntryTimeout(1) // As in a replay. Not even a lock could make the kernel look again.
	}
	return child, errno
}

// cached passes on what LoopbackNode returned.
func cached(out *fuse.EntryOut) func(*fs.Inode, syscall.Errno) (*fs.Inode, syscall.Errno) {
	return func(child *fs.Inode, errno syscall.Errno) (*fs.Inode, syscall.Errno) {
		if errno == 0 {
			out.SetEntryTimeout(briefCache)
			out.SetAttrTimeout(briefCache)
		}
		return child, errno
	}
}

// make has the host make an entry, or else the guest's own disk.
func (n *node) make(ctx context.Context, name string, out *fuse.EntryOut, fill func(files.Request, uint32) error, privately func() (*fs.Inode, syscall.Errno)) (*fs.Inode, files.Reply, syscall.Errno) {
	if n.share.replaying(ctx) != nil {
		return n.entry(ctx, name, out, again, lookUp)
	}
	if !n.holdsPrivately(name) {
		child, reply, errno := n.entry(ctx, name, out, once, n.changing(ctx, fill))
		if errno != syscall.EPERM || !n.keepsRefused(ctx, name) {
			return child, reply, errno
		}
	}
	if errno := n.makeDiskFolder(); errno != 0 {
		return nil, files.Reply{}, errno
	}
	child, errno := cached(out)(privately())
	return child, files.Reply{}, errno
}

func withoutReply(child *fs.Inode, _ files.Reply, errno syscall.Errno) (*fs.Inode, syscall.Errno) {
	return child, errno
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return withoutReply(n.make(ctx, name, out, func(r files.Request, _ uint32) error { r.SetMakeFolder(uint16(mode)); return nil },
		func() (*fs.Inode, syscall.Errno) { return n.LoopbackNode.Mkdir(ctx, name, mode, out) }))
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return withoutReply(n.make(ctx, name, out, func(r files.Request, _ uint32) error { return r.SetSymlink([]byte(target)) },
		func() (*fs.Inode, syscall.Errno) { return n.LoopbackNode.Symlink(ctx, target, name, out) }))
}

func (n *node) Link(ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	source := target.(*node)
	if source.private != n.holdsPrivately(name) {
		return nil, syscall.EXDEV
	}
	return withoutReply(n.make(ctx, name, out, func(r files.Request, epoch uint32) error { r.SetLink(source.current(epoch)); return nil },
		func() (*fs.Inode, syscall.Errno) {
			if !source.private {
				return nil, syscall.EXDEV
			}
			return n.LoopbackNode.Link(ctx, target, name, out)
		}))
}

func create(flags, mode uint32) func(files.Request, uint32) error {
	return func(r files.Request, _ uint32) error {
		r.SetCreate()
		r.Create().SetMode(uint16(mode))
		r.Create().SetAccess(access(flags))
		r.Create().SetExclusive(flags&syscall.O_EXCL != 0)
		r.Create().SetTruncate(flags&syscall.O_TRUNC != 0)
		return nil
	}
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	var open fs.FileHandle
	child, reply, errno := n.make(ctx, name, out, create(flags, mode), func() (child *fs.Inode, errno syscall.Errno) {
		child, open, _, errno = n.LoopbackNode.Create(ctx, name, flags, mode, out)
		return child, errno
	})
	if errno == 0 && open == nil {
		created := child.Operations().(*node)
		attr, _ := reply.Attr() // fsd is trusted.
		created.size.Store(attr.Size())
		created.revalidating.Lock()
		created.validatedAs = reply.Node() // Without FOPEN_KEEP_CACHE, the kernel drops its cache.
		created.revalidating.Unlock()
		f := created.newFile(ctx, flags)
		f.handle = reply.Handle()
		n.share.mappable.add(f)
		return child, f, created.openFlags(flags), 0
	}
	return child, open, 0, errno
}

// Mknod makes only regular files on the host: fsd makes no device, pipe or socket.
func (n *node) Mknod(ctx context.Context, name string, mode, device uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if mode&syscall.S_IFMT != syscall.S_IFREG && !n.holdsPrivately(name) {
		return nil, syscall.EPERM
	}
	child, reply, errno := n.make(ctx, name, out, create(syscall.O_EXCL, mode), func() (*fs.Inode, syscall.Errno) {
		return n.LoopbackNode.Mknod(ctx, name, mode, device, out)
	})
	if errno == 0 && reply.IsValid() {
		n.share.host.close(reply.Handle())
	}
	return child, errno
}

func (n *node) Unlink(ctx context.Context, name string) syscall.Errno {
	if r := n.share.replaying(ctx); r != nil {
		return r.remove(n, name)
	} else if n.holdsPrivately(name) {
		return n.LoopbackNode.Unlink(ctx, name)
	}
	_, errno := n.named(name, once, n.changing(ctx, func(r files.Request, _ uint32) error { r.SetRemove(); return nil }))
	return errno
}

func (n *node) Rmdir(ctx context.Context, name string) syscall.Errno {
	if r := n.share.replaying(ctx); r != nil {
		return r.remove(n, name)
	} else if n.holdsPrivately(name) {
		return n.LoopbackNode.Rmdir(ctx, name)
	} else if len(n.privateEntries(name)) > 0 {
		return syscall.ENOTEMPTY
	}
	_, errno := n.named(name, once, n.changing(ctx, func(r files.Request, _ uint32) error { r.SetRemoveFolder(); return nil }))
	if errno == 0 {
		n.removeDiskFolder(name)
	}
	return errno
}

var renames = map[uint32]files.Rename{
	0: files.Rename_replace, unix.RENAME_NOREPLACE: files.Rename_keep, unix.RENAME_EXCHANGE: files.Rename_exchange,
}

func (n *node) Rename(ctx context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	to := newParent.(*node)
	how, known := renames[flags]
	switch private := n.holdsPrivately(name); {
	case !known:
		return syscall.EINVAL
	case private != to.holdsPrivately(newName) && (!private || !to.keepsRefused(ctx, newName)):
		return syscall.EXDEV // On which mv copies.
	case private:
		return n.renameOnDisk(name, to, newName, flags)
	case how == files.Rename_replace && len(to.privateEntries(newName)) > 0:
		return syscall.ENOTEMPTY
	}
	_, errno := n.named(name, once, n.changing(ctx, func(r files.Request, epoch uint32) error {
		r.SetRename()
		r.Rename().SetFolder(to.current(epoch))
		r.Rename().SetHow(how)
		return r.Rename().SetName([]byte(newName))
	}))
	if errno == 0 {
		n.moveDiskFolder(name, to, newName, how)
	}
	return errno
}
