package share

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

// In review mode, the base of a change is the version that the guest last read. The functions of this file are
// told of each read and change for that, and for the layers' quota. In a share with no layer they do nothing.

// handleBase is what a handle has already noted.
type handleBase struct {
	// read is the file as it was at the last read.
	read readStamp
	// rebased is set once the handle has overwritten something.
	rebased bool
}

type readStamp struct {
	inode                   uint64
	size, modified, changed int64
}

func (r *Root) inReview() bool { return r.Layer != nil && !r.Layer.Temporary }

// noteOpen comes after the guest has opened a file. It never asks to read one that is empty.
func (s *Server) noteOpen(h *handle) {
	if h.node.kind != tree.File || !h.node.root.inReview() || h.writable {
		return
	}
	if stat, err := tree.Fstat(h.fd); err == nil && stat.Size == 0 {
		s.noteRead(h)
	}
}

// noteRead comes before each read. If it fails, the read goes ahead, and any earlier version stays the base.
func (s *Server) noteRead(h *handle) {
	if !h.node.root.inReview() {
		return
	}
	stat, err := tree.Fstat(h.fd)
	stamp := readStamp{stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}
	if err != nil || stamp == h.base.read {
		return
	}
	h.base.read = stamp
	_ = h.node.atPlace(toRead, func(f *folder, e tree.Entry, _ *tree.Stat) error {
		path := f.place.Child(e.Name).Path
		if slices.Contains(path, ".git") {
			return nil // Git's own files are never merged.
		} else if e.Dir == f.top {
			return f.root.Layer.ForgetRead(path)
		}
		return f.root.Layer.NoteRead(path, h.fd, stat, func(bytes int64) bool { return s.charge(f.root, bytes) == nil })
	})
}

// beforeWrite comes before each write, with the offset at which it lands.
func (s *Server) beforeWrite(h *handle, offset uint64, size int) error {
	if h.node.root.Layer == nil {
		return nil
	}
	if err := s.charge(h.node.root, int64(size)); err != nil {
		return err
	}
	return s.beforeChangeFrom(h, offset)
}

// beforeChangeFrom comes before a write or a truncation. One at the file's end keeps what the host had, and so the base.
func (s *Server) beforeChangeFrom(h *handle, offset uint64) error {
	if h.node.root.Layer == nil {
		return nil
	}
	if offset > uint64(s.quota.limit) {
		return unix.EFBIG
	}
	if h.base.rebased || !h.node.root.inReview() {
		return nil
	}
	stat, err := tree.Fstat(h.fd)
	if err != nil || offset >= uint64(stat.Size) {
		return err
	}
	err = h.node.atPlace(toRead, func(f *folder, e tree.Entry, _ *tree.Stat) error { return f.rebase(e.Name) })
	if err != nil && !errors.Is(err, unix.ESTALE) { // A file that has lost its name changes nothing.
		return err
	}
	h.base.rebased = true
	return nil
}

// beforeName comes before the guest makes a name.
func (s *Server) beforeName(f *folder, name string) error {
	if err := s.charge(f.root, entryCost); err != nil {
		return err
	}
	return f.rebase(name)
}

// rebase comes before the guest replaces or removes what has a name.
func (f *folder) rebase(name string) error {
	if !f.root.inReview() {
		return nil
	}
	return f.root.Layer.Rebase(f.place.Child(name).Path)
}

// beforeChmod comes after the node has been copied up.
func (n *node) beforeChmod() error {
	if n.kind != tree.Dir || n.parent == nil || !n.root.inReview() {
		return nil
	}
	err := n.atPlace(toRead, func(f *folder, e tree.Entry, _ *tree.Stat) error {
		host, err := tree.Entry{Dir: f.under, Name: e.Name}.Stat()
		if err != nil {
			return nil //nolint:nilerr // The folder is the guest's own.
		}
		return f.root.Layer.BeforeChmod(f.place.Child(e.Name).Path, host)
	})
	if errors.Is(err, unix.ESTALE) {
		return nil // It has been removed.
	}
	return err
}
