package vfs

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
)

// WithHandle calls use with a handle of n. Landlock does not confine the calls that change attributes by path, so the
// jail allows only those that take a descriptor.
func (fs *FS) WithHandle(n *Node, access files.Access, use func(*Handle) error) error {
	for _, h := range n.handles {
		if h.Writable || access == files.Access_read {
			return use(h)
		}
	}
	h := newHandle(n, access)
	err := fs.openDescriptor(h, access)
	if errors.Is(err, unix.EACCES) && access == files.Access_read {
		h = newHandle(n, files.Access_write) // The file may be write-only.
		err = fs.openDescriptor(h, files.Access_write)
	}
	if err != nil {
		return err
	}
	defer tree.Close(h.FD)
	return use(h)
}

// Truncate sets a file's size. It calls beforeWrite once the change has passed its checks.
func (fs *FS) Truncate(n *Node, size uint64, beforeWrite func(*Node)) error {
	return fs.WithHandle(n, files.Access_write, func(h *Handle) error {
		const truncates = true
		if err := fs.checkWrite(h, size, nil, truncates); err != nil {
			return err
		}
		if err := fs.beforeChangeFrom(h, size); err != nil {
			return err
		}
		beforeWrite(n)
		return unix.Ftruncate(h.FD, int64(size))
	})
}

// SetAttributes makes a change to a file's times and mode. It leaves the size to Truncate. A symlink cannot be
// opened, so it fails for one with EPERM.
func (fs *FS) SetAttributes(n *Node, change files.Change) error {
	hasTimes := change.HasAtime() || change.HasMtime()
	if !hasTimes && !change.HasMode() {
		return nil
	}
	if err := fs.prepareAttributeChange(n); err != nil {
		return err
	}
	if hasTimes {
		if err := fs.setTimes(n, change); err != nil {
			return err
		}
	}
	if change.HasMode() {
		return fs.setMode(n, tree.Permissions(uint32(change.Mode())))
	}
	return nil
}

func (fs *FS) prepareAttributeChange(n *Node) error {
	i := slices.IndexFunc(n.handles, func(h *Handle) bool { return h.Writable || h.IsUnlinked() })
	if i < 0 {
		return fs.prepareChange(n, func(tree.Entry, protect.ContentCheck) error { return nil })
	}
	_, err := fs.checkOpenFile(n.handles[i])
	return err
}

func (fs *FS) setTimes(n *Node, change files.Change) error {
	return fs.WithHandle(n, files.Access_read, func(h *Handle) error {
		stat, err := tree.Fstat(h.FD)
		if err != nil {
			return err
		}
		if change.HasAtime() {
			stat.Atim = unix.NsecToTimespec(change.Atime())
		}
		if change.HasMtime() {
			stat.Mtim = unix.NsecToTimespec(change.Mtime())
		}
		return tree.SetTimes(h.FD, [2]unix.Timespec{stat.Atim, stat.Mtim})
	})
}

// setMode pins a file that its owner could not open again, so that the mode can be put back.
func (fs *FS) setMode(n *Node, mode uint32) error {
	if err := n.beforeChmod(); err != nil {
		return err
	}
	isReadable := mode&unix.S_IRUSR != 0
	if !isReadable && n.pin == nil {
		n.pin, _ = fs.Open(n, files.Access_read) // Without a pin, only the host can put the mode back.
	}
	err := fs.WithHandle(n, files.Access_read, func(h *Handle) error {
		if err := fs.checkChmod(h, mode); err != nil {
			return err
		}
		return unix.Fchmod(h.FD, mode)
	})
	if err == nil && isReadable {
		fs.unpin(n)
	}
	return err
}

// checkChmod checks what a file's own location does not show.
func (fs *FS) checkChmod(h *Handle, mode uint32) error {
	if h.Node.Kind != tree.Dir {
		return fs.checkOtherNames(h)
	}
	if ownerCanList(mode) || h.Node.isHeld {
		return nil
	}
	location := h.Node.Share.Rules.Root()
	location.Path = h.Node.Path()
	return location.CheckNotShareRoot(h.FD)
}

func ownerCanList(mode uint32) bool {
	const readAndSearch = unix.S_IRUSR | unix.S_IXUSR
	return mode&readAndSearch == readAndSearch
}
