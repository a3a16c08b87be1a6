package vfs

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/quota"
	"quoll/fsd/internal/tree"
)

// In review mode, the base of a change is the version that the guest last read. The functions of this file pass each
// read and change on to the layer for that. In a share with no layer they do nothing.

// baseProgress is what has already been passed on for one handle.
type baseProgress struct {
	// read is the file as it was at the last read.
	read readStamp

	// rebased is set once the handle has overwritten something.
	rebased bool
}

type readStamp struct {
	inode                   uint64
	size, modified, changed int64
}

// InReview reports whether the share is in review mode.
func (s *Share) InReview() bool { return s.Layer != nil && !s.Layer.Temporary }

// NoteOpen must follow the guest's opening of a file. It counts as a read if the file is empty, since the guest never
// asks to read such a file.
func (fs *FS) NoteOpen(h *Handle) {
	if h.Node.Kind != tree.File || !h.Node.Share.InReview() || h.Writable {
		return
	}
	if stat, err := tree.Fstat(h.FD); err == nil && stat.Size == 0 {
		fs.NoteRead(h)
	}
}

// NoteRead must come before each read.
func (fs *FS) NoteRead(h *Handle) {
	share := h.Node.Share
	if !share.InReview() {
		return
	}
	stat, err := tree.Fstat(h.FD)
	if err != nil {
		return
	}
	stamp := readStamp{stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}
	if stamp == h.base.read {
		return
	}
	h.base.read = stamp
	// If this fails, the read goes ahead, and any earlier version stays the base.
	_ = h.Node.WithEntry(ToRead, func(d *Dir, e tree.Entry, _ *tree.Stat) error {
		path := d.PathOf(e.Name)
		if slices.Contains(path, ".git") {
			return nil // Git's own files are never merged.
		}
		if e.Dir == d.Upper {
			return share.Layer.ForgetRead(path)
		}
		reserve := func(bytes int64) bool { return fs.charge(share, bytes) == nil }
		return share.Layer.NoteRead(path, h.FD, stat, reserve)
	})
}

// beforeChangeFrom must come before a write or a truncation at an offset. One at the file's end keeps what the host
// had, and so keeps the base.
func (fs *FS) beforeChangeFrom(h *Handle, offset uint64) error {
	share := h.Node.Share
	if share.Layer == nil {
		return nil
	}
	if offset > uint64(fs.Quota.Limit) {
		return unix.EFBIG
	}
	if h.base.rebased || !share.InReview() {
		return nil
	}
	stat, err := tree.Fstat(h.FD)
	if err != nil || offset >= uint64(stat.Size) {
		return err
	}
	err = h.Node.WithEntry(ToRead, func(d *Dir, e tree.Entry, _ *tree.Stat) error { return d.rebase(e.Name) })
	if err != nil && !errors.Is(err, unix.ESTALE) { // A write to a file that has lost its name changes nothing.
		return err
	}
	h.base.rebased = true
	return nil
}

func (fs *FS) beforeNewName(d *Dir, name string) error {
	if err := fs.charge(d.Share, quota.EntryCost); err != nil {
		return err
	}
	return d.rebase(name)
}

// rebase must come before the guest replaces or removes what has a name.
func (d *Dir) rebase(name string) error {
	if !d.Share.InReview() {
		return nil
	}
	return d.Share.Layer.Rebase(d.PathOf(name))
}

// beforeChmod must come after the node has been copied up.
func (n *Node) beforeChmod() error {
	if n.Kind != tree.Dir || n.Parent == nil || !n.Share.InReview() {
		return nil
	}
	err := n.WithEntry(ToRead, func(d *Dir, e tree.Entry, _ *tree.Stat) error {
		host, err := d.lowerEntry(e.Name).Stat()
		if err != nil {
			return nil //nolint:nilerr // The directory is the guest's own.
		}
		return d.Share.Layer.BeforeChmod(d.PathOf(e.Name), host)
	})
	if errors.Is(err, unix.ESTALE) {
		return nil // It has been removed.
	}
	return err
}
