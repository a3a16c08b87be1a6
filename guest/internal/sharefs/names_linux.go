package sharefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/caller"
	"quoll/guest/internal/fsdclient"
	"quoll/guest/internal/fusemount"
	"quoll/guest/internal/sidecar"
	"quoll/schemas/files"
)

// This file has the requests that are about a name in a directory.

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	s := n.share
	if kind, isFaked := s.replayOf(ctx).FakeLookup(n, name); isFaked {
		return n.lookUpPhantom(ctx, kind, out)
	}
	if n.isPrivateName(name) {
		return n.lookUpPrivate(ctx, name, out)
	}
	n.noteLookupBesideMounts(ctx)
	isUnlisted := len(name) <= syscall.NAME_MAX && s.absent.IsUnlisted(&n.names, name, s.client.NoticeCount())
	if !isUnlisted || !s.client.IsCurrent() {
		if found := n.listAhead(ctx, name); found.IsValid() {
			return n.enterFound(ctx, name, found, out), 0
		}
		if child, errno := n.lookUpOnHost(ctx, name, out); errno != syscall.ENOENT {
			return child, errno
		}
	}
	out.SetEntryTimeout(fusemount.NoCache) // Otherwise not even a lock could make the kernel look again.
	if n.watched.Load() && s.absent.Cache(&n.names, name) {
		out.SetEntryTimeout(fusemount.LongCache)
	}
	return nil, syscall.ENOENT
}

func (n *node) lookUpOnHost(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	reply, errno := n.callName(name, fsdclient.MayRetry, func(r files.Request, _ uint32) error {
		r.SetThread(caller.ThreadOf(ctx))
		r.SetLookup()
		return nil
	})
	if errno != 0 {
		return nil, errno
	}
	if n.GetChild(name) == nil {
		n.ahead.NoteLookup()
	}
	return n.enter(ctx, name, reply.Node(), n.share.attrOf(reply), out).EmbeddedInode(), 0
}

// A newEntry says how to make a name: with a request, or if it is private, on the guest's disk.
type newEntry struct {
	mode   uint32
	onHost fsdclient.Fill
	onDisk func() (*fs.Inode, syscall.Errno)

	// linked is the file, if it has another name already.
	linked *node
}

// makeEntry returns a zero reply if the entry is private.
func (n *node) makeEntry(
	ctx context.Context, name string, out *fuse.EntryOut, entry newEntry,
) (*fs.Inode, files.Reply, syscall.Errno) {
	if n.share.replayOf(ctx) != nil {
		child, errno := n.lookUpOnHost(ctx, name, out)
		return child, files.Reply{}, errno
	}
	if entry.onHost != nil && !n.isPrivateName(name) {
		keepsRefused := n.keepsRefusedFile(name)
		n.share.absent.NotePresent(&n.names, name) // Even a request that fails may have found it.
		reply, errno := n.changeName(ctx, name, func(r files.Request, epoch uint32) error {
			r.SetMayHold(!keepsRefused)
			return entry.onHost(r, epoch)
		})
		if errno == 0 {
			child, errno := n.enterNew(ctx, name, reply, out, entry)
			return child.EmbeddedInode(), reply, errno
		}
		if errno != syscall.EPERM || !keepsRefused {
			return nil, reply, errno
		}
	}
	if errno := n.prepareForPrivateEntry(); errno != 0 {
		return nil, files.Reply{}, errno
	}
	child, errno := entry.onDisk()
	if errno == 0 && entry.linked == nil {
		errno = n.settlePrivateEntry(name, entry.mode, &out.Attr)
	}
	if errno == 0 {
		n.notePrivateEntry(nodeOf(child), name, out)
		n.touch()
	}
	return child, files.Reply{}, errno
}

// enterNew gives a file that was just made its owner and mode. A link shares those with the file's other names.
func (n *node) enterNew(
	ctx context.Context, name string, reply files.Reply, out *fuse.EntryOut, entry newEntry,
) (*node, syscall.Errno) {
	s := n.share
	if name != "" {
		s.forgetAttributes(n, name)
	}
	attr := n.share.attrOf(reply)
	child := n.enter(ctx, name, reply.Node(), attr, out)
	attrs := s.sidecar.Get(child.sidecar.Load())
	if entry.linked == nil {
		child.sidecar.Store(nil)
		attrs = sidecar.New(caller.OwnerOf(ctx), entry.mode, n.lastShown(), attr.Attr)
	} else if _, parent := child.Parent(); parent != nil && child.sidecar.Load() == nil {
		_ = child.setAttrsAt(attrs, child.pathOf(), true) // Otherwise only what is set by this name reaches the other.
	}
	var errno syscall.Errno
	if !attrs.IsZero() || child.sidecar.Load() != nil {
		errno = child.setAttrsAt(attrs, n.pathOf(name), name != "")
	}
	child.show(attr, &out.Attr)
	if errno != 0 {
		s.client.CloseHandle(reply.Handle())
	}
	return child, errno
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	notices := n.share.client.NoticeCount()
	child, reply, errno := n.makeEntry(ctx, name, out, newEntry{
		mode: mode,
		onHost: func(r files.Request, _ uint32) error {
			r.SetMakeFolder(uint16(sidecar.HostMode(mode, syscall.S_IFDIR)))
			return nil
		},
		onDisk: func() (*fs.Inode, syscall.Errno) { return n.LoopbackNode.Mkdir(ctx, name, mode, out) },
	})
	if errno == 0 && reply.IsValid() && reply.Last() {
		n.share.absent.NoteListed(&nodeOf(child).names, nil, notices)
		nodeOf(child).ahead.NoteMade()
	}
	return child, errno
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	child, _, errno := n.makeEntry(ctx, name, out, newEntry{
		onHost: func(r files.Request, _ uint32) error { return r.SetSymlink([]byte(target)) },
		onDisk: func() (*fs.Inode, syscall.Errno) { return n.LoopbackNode.Symlink(ctx, target, name, out) },
	})
	return child, errno
}

func (n *node) Link(
	ctx context.Context, old fs.InodeEmbedder, name string, out *fuse.EntryOut,
) (*fs.Inode, syscall.Errno) {
	source := old.(*node)
	if source.isPrivate != n.isPrivateName(name) && !source.isSpecial() {
		return nil, syscall.EXDEV
	}
	entry := newEntry{linked: source}
	entry.onDisk = func() (*fs.Inode, syscall.Errno) {
		if !source.isPrivate {
			return nil, syscall.EXDEV
		}
		return n.LoopbackNode.Link(ctx, old, name, out)
	}
	if !source.isPrivate {
		entry.onHost = func(r files.Request, epoch uint32) error {
			r.SetLink(source.idFor(epoch))
			return nil
		}
	}
	child, _, errno := n.makeEntry(ctx, name, out, entry)
	return child, errno
}

func (n *node) Create(
	ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut,
) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	var privateFile fs.FileHandle
	child, reply, errno := n.makeEntry(ctx, name, out, newEntry{
		mode:   mode,
		onHost: fsdclient.FillCreate(flags, sidecar.HostMode(mode, syscall.S_IFREG)),
		onDisk: func() (child *fs.Inode, errno syscall.Errno) {
			child, privateFile, _, errno = n.LoopbackNode.Create(ctx, name, flags, mode, out)
			return child, errno
		},
	})
	if errno != 0 || privateFile != nil {
		return child, privateFile, 0, errno
	}
	f, fuseFlags := nodeOf(child).openNew(ctx, flags, reply)
	return child, f, fuseFlags, 0
}

func (n *node) Tmpfile(
	ctx context.Context, flags, mode uint32, out *fuse.EntryOut,
) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	if n.isPrivate {
		return n.LoopbackNode.Tmpfile(ctx, flags, mode, out)
	}
	reply, errno := n.change(ctx, fsdclient.MayRetry, func(r files.Request, _ uint32) error {
		r.SetCreateUnnamed(uint16(sidecar.HostMode(mode, syscall.S_IFREG)))
		return nil
	})
	if errno != 0 {
		return nil, nil, 0, errno
	}
	child, errno := n.enterNew(ctx, "", reply, out, newEntry{mode: mode})
	if errno != 0 {
		return nil, nil, 0, errno
	}
	out.Nlink = 1 // The kernel takes that one away itself.
	f, fuseFlags := child.openNew(ctx, flags, reply)
	return child.EmbeddedInode(), f, fuseFlags, 0
}

// Mknod keeps a device, a pipe or a socket private, since fsd makes none.
func (n *node) Mknod(
	ctx context.Context, name string, mode, dev uint32, out *fuse.EntryOut,
) (*fs.Inode, syscall.Errno) {
	entry := newEntry{mode: mode}
	entry.onDisk = func() (*fs.Inode, syscall.Errno) { return n.LoopbackNode.Mknod(ctx, name, mode, dev, out) }
	if mode&syscall.S_IFMT == syscall.S_IFREG {
		entry.onHost = fsdclient.FillCreate(syscall.O_EXCL, sidecar.HostMode(mode, syscall.S_IFREG))
	}
	child, reply, errno := n.makeEntry(ctx, name, out, entry)
	if errno == 0 && reply.IsValid() {
		n.share.client.CloseHandle(reply.Handle())
	}
	return child, errno
}

func (n *node) Unlink(ctx context.Context, name string) syscall.Errno {
	return n.remove(ctx, name, n.LoopbackNode.Unlink, files.Request.SetRemove)
}

func (n *node) Rmdir(ctx context.Context, name string) syscall.Errno {
	hasPrivateSide := n.hasPlaceholder() && n.share.replayOf(ctx) == nil && !n.isPrivateName(name)
	if hasPrivateSide && len(n.privateEntries(name)) > 0 {
		return syscall.ENOTEMPTY
	}
	errno := n.remove(ctx, name, n.LoopbackNode.Rmdir, files.Request.SetRemoveFolder)
	if errno == 0 && hasPrivateSide {
		n.share.private.FollowRemoval(n.pathOf(name))
	}
	return errno
}

func (n *node) remove(
	ctx context.Context, name string, onDisk func(context.Context, string) syscall.Errno, onHost func(files.Request),
) syscall.Errno {
	if r := n.share.replayOf(ctx); r != nil {
		child := n.child(name)
		return r.AnswerRemove(child != nil && child.isPhantom, child != nil && !child.IsDir())
	}
	if n.isPrivateName(name) {
		defer n.touch()
		return onDisk(ctx, name)
	}
	_, errno := n.changeName(ctx, name, func(r files.Request, _ uint32) error {
		onHost(r)
		return nil
	})
	if errno == 0 {
		n.share.forgetAttributes(n, name)
	}
	return errno
}

// Rename fails with EXDEV between a private name and one on the host. On that error, mv copies.
func (n *node) Rename(
	ctx context.Context, name string, dir fs.InodeEmbedder, newName string, flags uint32,
) syscall.Errno {
	s, to := n.share, dir.(*node)
	how, known := fsdclient.RenameKinds[flags]
	if !known {
		return syscall.EINVAL
	}
	if n.isPrivateName(name) {
		return n.renamePrivate(ctx, name, to, newName, flags)
	}
	replacesSpecial := how == files.Rename_replace && to.child(newName).isSpecial() && !to.matchesPatterns(newName)
	if to.isPrivateName(newName) && !replacesSpecial {
		return syscall.EXDEV
	}
	if how == files.Rename_replace && len(to.privateEntries(newName)) > 0 {
		return syscall.ENOTEMPTY
	}
	changed := []*node{to}
	if moved := n.child(name); moved != nil && moved.IsDir() {
		changed = append(changed, moved)
	}
	s.absent.NotePresent(&to.names, newName)
	_, errno := n.changeName(ctx, name, func(r files.Request, epoch uint32) error {
		r.SetRename()
		r.Rename().SetFolder(to.idFor(epoch))
		r.Rename().SetHow(how)
		return r.Rename().SetName([]byte(newName))
	}, changed...)
	if errno != 0 {
		return errno
	}
	if !s.sidecar.IsEmpty() {
		s.sidecar.Rename(n.pathOf(name), to.pathOf(newName), how == files.Rename_exchange)
	}
	if s.private.Exists() {
		s.private.FollowRename(n.pathOf(name), to.pathOf(newName), how == files.Rename_exchange)
	}
	return 0
}
