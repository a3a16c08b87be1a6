package live

import (
	"math"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/files"
)

// This file has the changes that leave a file in its place.

// inPlace makes a change that may destroy a range of a file's bytes.
func (fs *FS) inPlace(n *vfs.Node, r history.Range, change func() error) error {
	return fs.orHold(n, func() error { return fs.recorded(n, r, change) })
}

func (fs *FS) recorded(n *vfs.Node, r history.Range, change func() error) error {
	if n.Share.History == nil || n.Parent == nil {
		return change()
	}
	stat, err := n.Stat()
	if err != nil {
		return err
	}
	if stat.Nlink == 0 {
		return change()
	}
	path := fs.PathToChange(n)
	record, err := n.Share.History.TrackContents(path, &stat)
	if err != nil {
		return refuseUnrecorded(path, err)
	}
	fs.tracked = append(fs.tracked, record)
	if path != nil && n.Share.Held.Marked(path) {
		r = history.Everything // A held file is dropped, with no record, once it is the same as the host's.
	}
	if n.Kind == tree.File && record.Lacks(r) {
		fs.ReleaseRootLocks() // The copy may take long.
		err := fs.WithHandle(n, files.Access_read, func(h *vfs.Handle) error {
			return keep(record, n.Path(), tree.Reader(h.FD), r)
		})
		if err != nil {
			return err
		}
	}
	changeErr := change()
	if stat, err := n.Stat(); err == nil {
		record.Changed(&stat)
	}
	return changeErr
}

// rangeAt fails with EFBIG for bytes that no file can have.
func rangeAt(offset, length uint64) (history.Range, error) {
	if offset >= math.MaxInt64 || length >= math.MaxInt64-offset {
		return history.Range{}, unix.EFBIG
	}
	return history.Range{Start: int64(offset), End: int64(offset + length)}, nil
}

// Open opens a regular file or a directory. A protected file that is opened for writing is held from then on.
func (fs *FS) Open(n *vfs.Node, access files.Access) (*vfs.Handle, error) {
	var h *vfs.Handle
	err := fs.orHold(n, func() (err error) {
		h, err = fs.FS.Open(n, access)
		return err
	})
	return h, err
}

// Write writes at an offset, or with appending at the file's end, which is to be there.
func (fs *FS) Write(h *vfs.Handle, offset uint64, data []byte, appending bool) (written int, _ error) {
	r, err := rangeAt(offset, uint64(len(data)))
	if err != nil {
		return 0, err
	}
	if !h.Writable {
		return 0, unix.EBADF
	}
	err = fs.inPlace(h.Node, r, func() (err error) {
		if err := fs.PrepareWrite(h, offset, data, appending); err != nil {
			return err
		}
		if appending {
			written, err = unix.Write(h.FD, data)
		} else {
			written, err = unix.Pwrite(h.FD, data, r.Start)
		}
		return err
	})
	return written, err
}

// Allocate is fallocate.
func (fs *FS) Allocate(h *vfs.Handle, mode uint32, offset, length uint64) error {
	r, err := rangeAt(offset, length)
	if err != nil {
		return err
	}
	if !h.Writable {
		return unix.EBADF
	}
	destroyed := r
	if mode&^tree.KeepSize == 0 {
		destroyed = history.Range{}
	}
	return fs.inPlace(h.Node, destroyed, func() error { return fs.FS.Allocate(h, mode, r.Start, r.End-r.Start) })
}

// Truncate sets a file's size. It calls beforeWrite once the change has passed its checks.
func (fs *FS) Truncate(n *vfs.Node, size uint64, beforeWrite func(*vfs.Node)) error {
	r, err := rangeAt(size, 0)
	if err != nil {
		return err
	}
	return fs.inPlace(n, history.From(r.Start), func() error { return fs.FS.Truncate(n, size, beforeWrite) })
}

// SetAttributes makes a change to a file's times and mode. One to a protected directory is not held, and fails.
func (fs *FS) SetAttributes(n *vfs.Node, change files.Change) error {
	if !change.HasMode() && !change.HasAtime() && !change.HasMtime() {
		return nil
	}
	if n.Kind == tree.Symlink {
		return unix.EPERM
	}
	var outOfReach history.Range
	if change.HasMode() && change.Mode()&unix.S_IRUSR == 0 {
		outOfReach = history.Everything
	}
	return fs.inPlace(n, outOfReach, func() error { return fs.FS.SetAttributes(n, change) })
}
