package vfs

import (
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
)

// The functions of this file take a Dir that was opened ToChange, and a name that WithName has checked.

// prepareName must pass before anything gets a new name. It returns a ContentCheck if writes to the file will need one.
func (fs *FS) prepareName(d *Dir, name string, kind uint32) (protect.ContentCheck, error) {
	if _, _, err := d.Find(name); err == nil {
		return nil, unix.EEXIST
	}
	check, err := d.Location.CheckCreate(d.upperEntry(name), kind)
	if err != nil {
		return nil, err
	}
	if err := fs.beforeNewName(d, name); err != nil {
		return nil, err
	}
	return check, fs.ensureUpper(d)
}

// Mkdir makes a directory.
func (fs *FS) Mkdir(d *Dir, name string, mode uint32) error {
	if _, err := fs.prepareName(d, name, tree.Dir); err != nil {
		return err
	}
	return unix.Mkdirat(d.Upper, name, tree.Permissions(mode))
}

// Symlink makes a symlink. Its target is never interpreted on the host by fsd.
func (fs *FS) Symlink(d *Dir, name, target string) error {
	if _, err := fs.prepareName(d, name, tree.Symlink); err != nil {
		return err
	}
	return unix.Symlinkat(target, d.Upper, name)
}

// Create makes and opens a regular file, and counts a reference to its node. It is always exclusive, so that nothing
// is opened before its kind is known.
func (fs *FS) Create(d *Dir, name string, access files.Access, mode uint32) (*Handle, tree.Stat, error) {
	if _, err := fs.prepareName(d, name, tree.File); err != nil {
		return nil, tree.Stat{}, err
	}
	return fs.CreateAt(d, d.upperEntry(name), access, mode)
}

// CreateUnnamed is Create for a file that is in no directory. It is made in the share's layer.
func (fs *FS) CreateUnnamed(d *Dir, mode uint32) (*Handle, tree.Stat, error) {
	scratch := d.Share.AnyLayer().Scratch()
	h, stat, err := fs.CreateAt(d, scratch, files.Access_readWrite, mode)
	if err != nil {
		return nil, stat, err
	}
	_ = scratch.Remove(tree.File) // If it stays, the next use of the scratch file removes it.
	fs.NoteUnlinked(d, scratch, &stat)
	h.Node.Name = ""
	h.Node.isHeld = true
	stat.Nlink = 0
	return h, stat, nil
}

// CreateAt is Create for an entry of d that needs no check.
func (fs *FS) CreateAt(d *Dir, e tree.Entry, access files.Access, mode uint32) (*Handle, tree.Stat, error) {
	if len(fs.handles) >= fs.Limits.Handles {
		return nil, tree.Stat{}, unix.EMFILE
	}
	fd, err := e.Open(openFlags(access)|unix.O_CREAT|unix.O_EXCL, mode)
	if err != nil {
		return nil, tree.Stat{}, err
	}
	d.Location.Child(e.Name).NoteCreated(e)
	stat, err := tree.Fstat(fd)
	if err != nil {
		tree.Close(fd)
		return nil, tree.Stat{}, err
	}
	delete(fs.byIdentity, identify(d.Share, stat)) // It is a new file, whichever had its inode before.
	n, err := fs.Remember(d, e, stat)
	if err != nil {
		tree.Close(fd)
		return nil, tree.Stat{}, err
	}
	return fs.register(&Handle{FD: fd, Node: n, Writable: access != files.Access_read}), *stat, nil
}

// NodeInShare is Node for the other end of a link or a rename. It fails with EXDEV if that is in another share, so
// that no file gains a name under other rules.
func (fs *FS) NodeInShare(share *Share, id uint64) (*Node, error) {
	n, err := fs.Node(id)
	if err == nil && n.Share != share {
		return nil, unix.EXDEV
	}
	return n, err
}

// Link gives the node with an ID another name.
func (fs *FS) Link(to *Dir, name string, id uint64) error {
	source, err := fs.NodeInShare(to.Share, id)
	if err != nil {
		return err
	}
	if source.Kind == tree.Dir {
		return unix.EPERM
	}
	check, err := fs.prepareName(to, name, source.Kind)
	if err != nil {
		return err
	}
	if check != nil {
		return to.Location.Child(name).RefuseHardLink()
	}
	return source.WithEntry(ToChange, func(from *Dir, e tree.Entry, stat *tree.Stat) error {
		if e.Dir == from.Held {
			return unix.EXDEV
		}
		if err := from.Location.Child(e.Name).CheckHardLink(source.Kind); err != nil {
			return err
		}
		if err := fs.copyUp(from, e.Name); err != nil {
			return err
		}
		if err := unix.Linkat(from.Upper, e.Name, to.Upper, name, 0); err != nil {
			return err
		}
		source.noteLinked(stat)
		return nil
	})
}

// Remove removes an empty directory if wantDir is set, and otherwise anything but a directory.
func (fs *FS) Remove(d *Dir, name string, wantDir bool) error {
	e, stat, err := d.Find(name)
	switch {
	case err != nil:
		return err
	case wantDir && stat.Kind() != tree.Dir:
		return unix.ENOTDIR
	case !wantDir && stat.Kind() == tree.Dir:
		return unix.EISDIR
	}
	if err := d.Location.Child(name).CheckRemove(e, stat.Kind()); err != nil {
		return err
	}
	if d.Share.Layer != nil {
		err = d.removeFromLayer(e, stat.Kind())
	} else {
		err = e.Remove(stat.Kind())
	}
	if err != nil {
		return err
	}
	fs.NoteUnlinked(d, e, stat)
	return nil
}
