package live

import (
	"errors"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/prune"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/files"
)

// The methods of this file take a Dir that was opened ToChange, and a name that WithName has checked.

// makeName gives a name to something new: on the host if it can, and otherwise in the layer.
func (fs *FS) makeName(d *vfs.Dir, name string, onHost func() error, inLayer func(tree.Entry) error) (place, error) {
	p, err := fs.look(d, name)
	if err != nil {
		return p, err
	}
	if p.stat != nil {
		return p, unix.EEXIST
	}
	isCovered := d.Upper == tree.NoFD || d.Share.Held.Marked(p.path()) && d.HostEntry(name).Exists()
	if !isCovered {
		if err := d.Share.Held.Unmark(p.path()); err != nil {
			return p, err
		}
		if err := fs.tryHost(d, onHost); !fs.holds(d.Share, err, protect.Hold) {
			return p, err
		}
	}
	e, err := fs.layerEntry(p)
	if err != nil {
		return p, err
	}
	return p, inLayer(e)
}

func (fs *FS) makeNew(d *vfs.Dir, name string, onHost func() error, inLayer func(tree.Entry) error) error {
	if d.Share.Held == nil {
		return onHost()
	}
	p, err := fs.makeName(d, name, onHost, inLayer)
	if err == nil {
		p.noteCreated()
	}
	return err
}

// Create makes and opens a regular file, and counts a reference to its node.
func (fs *FS) Create(d *vfs.Dir, name string, access files.Access, mode uint32) (*vfs.Handle, tree.Stat, error) {
	var h *vfs.Handle
	var stat tree.Stat
	onHost := func() (err error) {
		h, stat, err = fs.FS.Create(d, name, access, mode)
		return err
	}
	inLayer := func(e tree.Entry) (err error) {
		h, stat, err = fs.CreateAt(d, e, access, mode)
		return err
	}
	err := fs.makeNew(d, name, onHost, inLayer)
	return h, stat, err
}

// Symlink makes a symlink.
func (fs *FS) Symlink(d *vfs.Dir, name, target string) error {
	onHost := func() error { return fs.FS.Symlink(d, name, target) }
	inLayer := func(e tree.Entry) error { return unix.Symlinkat(target, e.Dir, e.Name) }
	return fs.makeNew(d, name, onHost, inLayer)
}

// Mkdir makes a directory. If the removal of one of the host's is held there, that one comes back instead.
func (fs *FS) Mkdir(d *vfs.Dir, name string, mode uint32) error {
	onHost := func() error { return fs.FS.Mkdir(d, name, mode) }
	inLayer := func(e tree.Entry) error {
		if host, err := d.HostEntry(name).Stat(); err == nil && host.Kind() == tree.Dir {
			return d.Share.Held.Unmark(d.PathOf(name))
		}
		return unix.Mkdirat(e.Dir, e.Name, tree.Permissions(mode))
	}
	return fs.makeNew(d, name, onHost, inLayer)
}

// Link gives the node with an ID another name. It fails with EXDEV if only one of the two would be held.
func (fs *FS) Link(to *vfs.Dir, name string, id uint64) error {
	if to.Share.Held == nil {
		return fs.FS.Link(to, name, id)
	}
	n, err := fs.NodeInShare(to.Share, id)
	if err != nil {
		return err
	}
	if n.Kind == tree.Dir {
		return unix.EPERM
	}
	return n.WithEntry(vfs.ToRead, func(from *vfs.Dir, e tree.Entry, _ *tree.Stat) error {
		source, err := fs.look(from, e.Name)
		if err != nil {
			return err
		}
		onHost := func() error { return fs.FS.Link(to, name, id) }
		inLayer := func(target tree.Entry) error {
			if !source.isHeld() {
				return unix.EXDEV
			}
			return unix.Linkat(e.Dir, e.Name, target.Dir, target.Name, 0)
		}
		target, err := fs.makeName(to, name, onHost, inLayer)
		if err == nil {
			target.record.TakeFile(source.record)
		}
		return err
	})
}

// Remove removes an empty directory if wantDir is set, and otherwise anything but a directory.
func (fs *FS) Remove(d *vfs.Dir, name string, wantDir bool) error {
	if d.Share.Held == nil {
		return fs.FS.Remove(d, name, wantDir)
	}
	p, err := fs.look(d, name)
	switch {
	case err != nil:
		return err
	case p.stat == nil:
		return unix.ENOENT
	case wantDir && !p.isDir():
		return unix.ENOTDIR
	case !wantDir && p.isDir():
		return unix.EISDIR
	}
	if err := p.prepareToLose(); err != nil {
		return err
	}
	if err := fs.remove(p); err != nil {
		return err
	}
	p.record.Unlinked(p.stat)
	p.record.Vacated()
	return nil
}

// prepareToLose must pass before what is at p is removed or replaced.
func (p place) prepareToLose() error {
	if !p.isDir() {
		return p.keep()
	}
	if err := p.dir.CheckEmpty(p.name); err != nil {
		return err
	}
	prune.Placeholder(p.dir, p.name)
	return nil
}

func (fs *FS) remove(p place) error {
	if p.isHeld() {
		return fs.removeHeld(p)
	}
	err := fs.FS.Remove(p.dir, p.name, p.isDir())
	hasOnlyHeldRemovals := errors.Is(err, unix.ENOTEMPTY) && p.dir.CheckEmpty(p.name) == nil
	if !hasOnlyHeldRemovals && !fs.holds(p.dir.Share, err, protect.Hold, protect.HoldRemoval) {
		return err
	}
	if err := p.dir.WhiteOut(p.name); err != nil {
		return err
	}
	fs.NoteUnlinked(p.dir, p.entry, p.stat)
	return nil
}
