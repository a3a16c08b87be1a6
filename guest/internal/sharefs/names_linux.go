package sharefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/fsdclient"
	"quoll/schemas/files"
)

// This file has the requests that are about a name in a directory.

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if r := n.share.replayOf(ctx); r != nil && r.fakesLookup(n, name) {
		return r.answerLookup(ctx, out)
	}
	if n.isPrivateName(name) {
		child, errno := n.LoopbackNode.Lookup(ctx, name, out)
		cacheBriefly(out, errno)
		return child, errno
	}
	child, _, errno := n.callEntry(ctx, name, out, fsdclient.MayRetry, fillLookup)
	if errno == syscall.ENOENT {
		out.SetEntryTimeout(noCache) // Otherwise not even a lock could make the kernel look again.
		if n.noteAbsent(name) {
			out.SetEntryTimeout(longCache)
		}
	}
	return child, errno
}

// cacheBriefly completes an answer of LoopbackNode's.
func cacheBriefly(out *fuse.EntryOut, errno syscall.Errno) {
	if errno == 0 {
		out.SetEntryTimeout(briefCache)
		out.SetAttrTimeout(briefCache)
	}
}

// makeEntry makes an entry with the request onHost, or with onDisk if it is private. The reply is zero in that case.
func (n *node) makeEntry(
	ctx context.Context, name string, out *fuse.EntryOut,
	onHost fsdclient.Fill, onDisk func() (*fs.Inode, syscall.Errno),
) (*fs.Inode, files.Reply, syscall.Errno) {
	if n.share.replayOf(ctx) != nil {
		return n.callEntry(ctx, name, out, fsdclient.MayRetry, fillLookup)
	}
	if !n.isPrivateName(name) {
		child, reply, errno := n.callEntry(ctx, name, out, fsdclient.NoRetry, n.unlessLockLost(ctx, onHost))
		if errno != syscall.EPERM || !n.keepsRefusedFile(ctx, name) {
			return child, reply, errno
		}
	}
	if errno := n.prepareForPrivateEntry(); errno != 0 {
		return nil, files.Reply{}, errno
	}
	child, errno := onDisk()
	cacheBriefly(out, errno)
	return child, files.Reply{}, errno
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	onHost := func(r files.Request, _ uint32) error {
		r.SetMakeFolder(uint16(mode))
		return nil
	}
	onDisk := func() (*fs.Inode, syscall.Errno) { return n.LoopbackNode.Mkdir(ctx, name, mode, out) }
	child, _, errno := n.makeEntry(ctx, name, out, onHost, onDisk)
	return child, errno
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	onHost := func(r files.Request, _ uint32) error { return r.SetSymlink([]byte(target)) }
	onDisk := func() (*fs.Inode, syscall.Errno) { return n.LoopbackNode.Symlink(ctx, target, name, out) }
	child, _, errno := n.makeEntry(ctx, name, out, onHost, onDisk)
	return child, errno
}

func (n *node) Link(
	ctx context.Context, old fs.InodeEmbedder, name string, out *fuse.EntryOut,
) (*fs.Inode, syscall.Errno) {
	source := old.(*node)
	if source.isPrivate != n.isPrivateName(name) {
		return nil, syscall.EXDEV
	}
	onHost := func(r files.Request, epoch uint32) error {
		r.SetLink(source.idFor(epoch))
		return nil
	}
	onDisk := func() (*fs.Inode, syscall.Errno) {
		if !source.isPrivate {
			return nil, syscall.EXDEV
		}
		return n.LoopbackNode.Link(ctx, old, name, out)
	}
	child, _, errno := n.makeEntry(ctx, name, out, onHost, onDisk)
	return child, errno
}

func fillCreate(flags, mode uint32) fsdclient.Fill {
	return func(r files.Request, _ uint32) error {
		r.SetCreate()
		r.Create().SetMode(uint16(mode))
		r.Create().SetAccess(accessOf(flags))
		r.Create().SetExclusive(flags&syscall.O_EXCL != 0)
		r.Create().SetTruncate(flags&syscall.O_TRUNC != 0)
		return nil
	}
}

func (n *node) Create(
	ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut,
) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	var privateFile fs.FileHandle
	onDisk := func() (child *fs.Inode, errno syscall.Errno) {
		child, privateFile, _, errno = n.LoopbackNode.Create(ctx, name, flags, mode, out)
		return child, errno
	}
	child, reply, errno := n.makeEntry(ctx, name, out, fillCreate(flags, mode), onDisk)
	if errno != 0 || privateFile != nil {
		return child, privateFile, 0, errno
	}
	created := nodeOf(child)
	created.appendSince.Store(attrOf(reply).Size())
	created.revalidating.Lock()
	created.validatedID = reply.Node() // Without FOPEN_KEEP_CACHE, the kernel drops its cache.
	created.revalidating.Unlock()
	return child, created.newFile(ctx, flags, reply.Handle()), created.openFlags(flags), 0
}

// Mknod makes only regular files on the host: fsd makes no device, pipe or socket.
func (n *node) Mknod(
	ctx context.Context, name string, mode, dev uint32, out *fuse.EntryOut,
) (*fs.Inode, syscall.Errno) {
	if mode&syscall.S_IFMT != syscall.S_IFREG && !n.isPrivateName(name) {
		return nil, syscall.EPERM
	}
	onDisk := func() (*fs.Inode, syscall.Errno) { return n.LoopbackNode.Mknod(ctx, name, mode, dev, out) }
	child, reply, errno := n.makeEntry(ctx, name, out, fillCreate(syscall.O_EXCL, mode), onDisk)
	if errno == 0 && reply.IsValid() {
		n.share.client.CloseHandle(reply.Handle())
	}
	return child, errno
}

// changeName makes a request that removes or moves a name on the host.
func (n *node) changeName(ctx context.Context, name string, fill fsdclient.Fill) syscall.Errno {
	_, errno := n.callName(name, fsdclient.NoRetry, n.unlessLockLost(ctx, fill))
	return errno
}

func (n *node) Unlink(ctx context.Context, name string) syscall.Errno {
	if r := n.share.replayOf(ctx); r != nil {
		return r.answerRemove(n, name)
	}
	if n.isPrivateName(name) {
		return n.LoopbackNode.Unlink(ctx, name)
	}
	return n.changeName(ctx, name, func(r files.Request, _ uint32) error {
		r.SetRemove()
		return nil
	})
}

func (n *node) Rmdir(ctx context.Context, name string) syscall.Errno {
	if r := n.share.replayOf(ctx); r != nil {
		return r.answerRemove(n, name)
	}
	if n.isPrivateName(name) {
		return n.LoopbackNode.Rmdir(ctx, name)
	}
	if len(n.privateEntries(name)) > 0 {
		return syscall.ENOTEMPTY
	}
	errno := n.changeName(ctx, name, func(r files.Request, _ uint32) error {
		r.SetRemoveFolder()
		return nil
	})
	if errno == 0 && n.share.private.Exists() {
		n.share.private.FollowRemoval(n.pathOf(name))
	}
	return errno
}

var renameKinds = map[uint32]files.Rename{
	0:                     files.Rename_replace,
	unix.RENAME_NOREPLACE: files.Rename_keep,
	unix.RENAME_EXCHANGE:  files.Rename_exchange,
}

// Rename fails with EXDEV between a private name and one on the host. On that error, mv copies.
func (n *node) Rename(
	ctx context.Context, name string, dir fs.InodeEmbedder, newName string, flags uint32,
) syscall.Errno {
	to := dir.(*node)
	how, known := renameKinds[flags]
	if !known {
		return syscall.EINVAL
	}
	if n.isPrivateName(name) {
		return n.renamePrivate(ctx, name, to, newName, flags)
	}
	if to.isPrivateName(newName) {
		return syscall.EXDEV
	}
	if how == files.Rename_replace && len(to.privateEntries(newName)) > 0 {
		return syscall.ENOTEMPTY
	}
	errno := n.changeName(ctx, name, func(r files.Request, epoch uint32) error {
		r.SetRename()
		r.Rename().SetFolder(to.idFor(epoch))
		r.Rename().SetHow(how)
		return r.Rename().SetName([]byte(newName))
	})
	if errno == 0 && n.share.private.Exists() {
		n.share.private.FollowRename(n.pathOf(name), to.pathOf(newName), how == files.Rename_exchange)
	}
	return errno
}

func (n *node) renamePrivate(ctx context.Context, name string, to *node, newName string, flags uint32) syscall.Errno {
	if !to.isPrivateName(newName) && !to.keepsRefusedFile(ctx, newName) {
		return syscall.EXDEV
	}
	if errno := to.prepareForPrivateEntry(); errno != 0 {
		return errno
	}
	return fs.ToErrno(n.share.private.Rename(n.pathOf(name), to.pathOf(newName), flags))
}
