package vfs

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/internal/diskspace"
	"quoll/schemas/files"
)

// A Handle is an open file or directory.
type Handle struct {
	ID   uint64
	FD   int
	Node *Node

	// Writable and WriteOnly are as the guest asked. The descriptor may allow more: see openFlags.
	Writable, WriteOnly bool

	// Listings are the server's, for a directory that it is listing. They are closed with the handle.
	Listings []Listing

	appending bool // the descriptor has O_APPEND
	base      baseProgress
}

// A Listing reads one of a directory's two sides.
type Listing struct {
	tree.Listing
	IsLayer bool
}

// EndListings closes the handle's Listings.
func (h *Handle) EndListings() {
	for _, listing := range h.Listings {
		listing.Close()
	}
	h.Listings = nil
}

// openFlags opens a file that is to be written for reading too. A ContentCheck, a repeated append and a shared lock
// all need that.
func openFlags(access files.Access) int {
	if access == files.Access_read {
		return unix.O_RDONLY
	}
	return unix.O_RDWR
}

// Handle returns the guest's handle with an ID, or fails with ESTALE.
func (fs *FS) Handle(id uint64) (*Handle, error) {
	h := fs.handles[id]
	if h == nil || h == h.Node.pin {
		return nil, unix.ESTALE
	}
	return h, nil
}

// Open opens a regular file or a directory. For writing, it checks the change and copies the file up first.
func (fs *FS) Open(n *Node, access files.Access) (*Handle, error) {
	if len(fs.handles) >= fs.Limits.Handles {
		return nil, unix.EMFILE
	}
	h := newHandle(n, access)
	err := fs.openDescriptor(h, access)
	if errors.Is(err, unix.ESTALE) && n.Kind == tree.File {
		// A file with no name can still be opened through /proc, or if KeepReplaced has kept it.
		canServe := func(other *Handle) bool { return (other.Writable || !h.Writable) && other.IsUnlinked() }
		if i := slices.IndexFunc(n.handles, canServe); i >= 0 {
			h.FD, h.appending, err = n.handles[i].FD, n.handles[i].appending, nil
		}
	}
	if err != nil {
		return nil, err
	}
	return fs.register(h), nil
}

func newHandle(n *Node, access files.Access) *Handle {
	return &Handle{Node: n, Writable: access != files.Access_read, WriteOnly: access == files.Access_write}
}

// openDescriptor sets h.FD. It opens only regular files and directories, since opening a device can do anything.
func (fs *FS) openDescriptor(h *Handle, access files.Access) error {
	n := h.Node
	if n.Kind != tree.File && n.Kind != tree.Dir {
		return unix.EPERM
	}
	open := func(e tree.Entry, check protect.ContentCheck) error {
		// fsd reads a file to check or fill the guest's cache, which is no access of the guest's.
		fd, err := e.OpenKeepingTimes(openFlags(access))
		if errors.Is(err, unix.EACCES) && h.WriteOnly && check == nil {
			fd, err = e.Open(unix.O_WRONLY, 0)
		}
		if err != nil {
			return staleIfMissing(err)
		}
		if err := n.checkIs(fd); err != nil {
			tree.Close(fd)
			return err
		}
		h.FD = fd
		return nil
	}
	if h.Writable {
		return fs.prepareChange(n, open)
	}
	return n.WithEntry(ToRead, func(_ *Dir, e tree.Entry, _ *tree.Stat) error { return open(e, nil) })
}

// prepareChange checks a change to n and copies it up. It then calls use with the entry that is to be changed.
func (fs *FS) prepareChange(n *Node, use func(tree.Entry, protect.ContentCheck) error) error {
	return n.WithEntry(ToChange, func(d *Dir, e tree.Entry, _ *tree.Stat) error {
		if n.Parent == nil {
			if _, err := d.Location.CheckChange(e, n.Kind); err != nil {
				return err
			}
			return use(d.upperEntry(e.Name), nil)
		}
		if e.Dir == d.Held {
			return use(e, nil)
		}
		check, err := d.Location.Child(e.Name).CheckChange(e, n.Kind)
		if err != nil {
			return err
		}
		if err := fs.copyUp(d, e.Name); err != nil {
			return err
		}
		return use(d.upperEntry(e.Name), check)
	})
}

func (fs *FS) register(h *Handle) *Handle {
	h.ID = fs.newID()
	fs.handles[h.ID] = h
	h.Node.handles = append(h.Node.handles, h)
	return h
}

// Close closes one of the guest's handles, which ends its locks.
func (fs *FS) Close(h *Handle) error {
	err := fs.release(h)
	fs.dropIfUnused(h.Node)
	return err
}

// CloseAll closes every handle, once the guest has gone.
func (fs *FS) CloseAll() error {
	var errs []error
	for _, h := range fs.handles {
		errs = append(errs, fs.release(h))
	}
	return errors.Join(errs...)
}

func (fs *FS) release(h *Handle) error {
	n := h.Node
	delete(fs.handles, h.ID)
	n.handles = slices.DeleteFunc(n.handles, func(other *Handle) bool { return other == h })
	h.EndListings()
	if slices.ContainsFunc(n.handles, func(other *Handle) bool { return other.FD == h.FD }) {
		return nil // Another handle has the same descriptor.
	}
	fs.lockedRanges.Forget(h.FD)
	return unix.Close(h.FD)
}

func (fs *FS) unpin(n *Node) {
	if n.pin != nil {
		_ = fs.release(n.pin) // Nothing was written through it.
		n.pin = nil
	}
}

// IsUnlinked reports whether the file has no name.
func (h *Handle) IsUnlinked() bool {
	stat, err := tree.Fstat(h.FD)
	return err == nil && stat.Nlink == 0
}

// PrepareWrite must pass just before data is written through h at an offset. It checks the change, counts it against
// the quota, and sets O_APPEND as asked, since with that flag Linux's pwrite ignores its offset.
func (fs *FS) PrepareWrite(h *Handle, offset uint64, data []byte, appending bool) error {
	const truncates = false
	if err := fs.checkWrite(h, offset, data, truncates); err != nil {
		return err
	}
	if err := fs.chargeFile(h.Node, int64(len(data))); err != nil {
		return err
	}
	if err := fs.beforeChangeFrom(h, offset); err != nil {
		return err
	}
	return h.setAppending(appending)
}

func (h *Handle) setAppending(appending bool) error {
	if h.appending == appending {
		return nil
	}
	flags := unix.O_NONBLOCK
	if appending {
		flags |= unix.O_APPEND
	}
	if _, err := unix.FcntlInt(uintptr(h.FD), unix.F_SETFL, flags); err != nil {
		return err
	}
	for _, other := range h.Node.handles {
		if other.FD == h.FD {
			other.appending = appending
		}
	}
	return nil
}

// Allocate is fallocate. It leaves the host's reserve of free space alone, and a file whose contents are checked.
func (fs *FS) Allocate(h *Handle, mode uint32, offset, length int64) error {
	if !h.Writable {
		return unix.EBADF
	}
	check, err := fs.checkOpenFile(h)
	if err != nil {
		return err
	}
	if check != nil {
		return unix.EOPNOTSUPP
	}
	if mode&tree.PunchHole == 0 {
		if available, err := diskspace.Available(h.FD); err == nil && available < length {
			return unix.ENOSPC
		}
		if err := fs.chargeFile(h.Node, length); err != nil {
			return err
		}
	}
	if mode&^tree.KeepSize != 0 {
		if err := fs.beforeChangeFrom(h, uint64(offset)); err != nil {
			return err
		}
	}
	return tree.Allocate(h.FD, mode, offset, length)
}

// checkWrite checks what the file would be with data at offset, or if truncates is set, with its end there.
func (fs *FS) checkWrite(h *Handle, offset uint64, data []byte, truncates bool) error {
	if !h.Writable {
		return unix.EBADF
	}
	check, err := fs.checkOpenFile(h)
	if err != nil || check == nil {
		return err
	}
	before := make([]byte, protect.MaxCheckedSize+1)
	size, err := unix.Pread(h.FD, before, 0)
	if err != nil {
		return err
	}
	before = before[:size]
	start := int(min(offset, protect.MaxCheckedSize+1))
	newSize := start + len(data)
	if !truncates {
		newSize = max(newSize, size)
	}
	after := make([]byte, newSize)
	copy(after, before)
	copy(after[start:], data)
	return check(before, after)
}
