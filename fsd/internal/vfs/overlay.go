package vfs

import (
	"errors"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/quota"
	"quoll/fsd/internal/tree"
	"quoll/internal/diskspace"
	"quoll/internal/ipc/jobwire"
)

// In a share with a layer, a file is copied up into the layer before it is changed, as in overlayfs. In any other
// share, the functions of this file find nothing to do.

// ensureUpper gives the directory an upper side.
func (fs *FS) ensureUpper(d *Dir) error {
	if d.Upper != tree.NoFD {
		return nil
	}
	n := d.Node
	return n.Parent.WithDir(ToRead, func(parent *Dir) error {
		if err := fs.copyUp(parent, n.Name); err != nil {
			return err
		}
		upper, err := parent.upperEntry(n.Name).OpenDir()
		if err != nil {
			return err
		}
		d.Upper = upper
		return nil
	})
}

// copyUp copies one entry to the upper side, unless it is there already.
func (fs *FS) copyUp(d *Dir, name string) error {
	if d.Lower == tree.NoFD {
		return nil
	}
	e, stat, err := d.Find(name)
	if err != nil || e.Dir == d.Upper {
		return err
	}
	if err := fs.ensureUpper(d); err != nil {
		return err
	}
	if err := fs.charge(d.Share, stat.Size+MarkCost(stat)); err != nil {
		return err
	}
	if stat.Kind() == tree.Dir {
		err = d.Share.Layer.CopyUpDir(d.PathOf(name), stat, d.upperEntry(name))
	} else {
		err = d.Share.Layer.CopyUp(d.PathOf(name), e, d.upperEntry(name))
	}
	if err != nil {
		return err
	}
	if n := fs.Known(d, e, stat); n != nil {
		return fs.Follow(n, d, d.upperEntry(name))
	}
	return nil
}

// MarkCost is the most that the mark of one of the host's files can take.
func MarkCost(stat *tree.Stat) int64 { return 2*quota.EntryCost + min(stat.Size, jobwire.MaxShown) }

// copyUpTree copies up an entry and all that is in it, so that it can be moved.
func (fs *FS) copyUpTree(d *Dir, name string) error {
	if d.Lower == tree.NoFD {
		return nil
	}
	e, stat, err := d.Find(name)
	if err != nil {
		return err
	}
	if stat.Kind() != tree.Dir {
		return fs.copyUp(d, name)
	}
	if len(d.Location.Path) > tree.MaxDepth {
		return unix.EXDEV // On this error, mv copies.
	}
	// The directory needs a node of its own, so that what is in it can be told from hard links elsewhere.
	n, err := fs.Remember(d, e, stat)
	if err != nil {
		return err
	}
	defer fs.Forget(n.ID, 1)
	if err := fs.copyUp(d, name); err != nil {
		return err
	}
	child, err := d.OpenChild(name, ToRead)
	if err != nil {
		return err
	}
	defer child.Close()
	child.Node = n
	err = tree.Each(child.Lower, func(e tree.Entry) error {
		err := fs.copyUpTree(child, e.Name)
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EPERM) {
			return nil // What is hidden or deleted stays behind, and so does a socket.
		}
		return err
	})
	if err != nil {
		return err
	}
	return d.WhiteOut(name)
}

// WhiteOut marks the host's entry, so that the guest no longer sees it.
func (d *Dir) WhiteOut(name string) error {
	path := d.PathOf(name)
	changes := d.Share.AnyLayer()
	if changes == nil || changes.Marked(path) {
		return nil
	}
	base, err := layer.Inspect(d.HostEntry(name))
	if err != nil || base.Mode == 0 {
		return err
	}
	available, err := diskspace.Available(changes.Upper)
	if err != nil || available < int64(len(base.Text)) {
		base.IsText = false // A deletion must work on a full disk. Its patch then comes from the host's file.
	}
	return changes.Mark(path, base)
}

// removeFromLayer removes an entry that Find has returned.
func (d *Dir) removeFromLayer(e tree.Entry, kind uint32) error {
	if kind == tree.Dir {
		if err := d.CheckEmpty(e.Name); err != nil {
			return err
		}
	}
	// A file that the guest has made gets no whiteout: under it there may be one that the guest has never seen.
	isHosts := e.Dir == d.Lower
	if kind == tree.Dir || isHosts {
		if err := d.WhiteOut(e.Name); err != nil {
			return err
		}
	}
	if err := d.rebase(e.Name); err != nil {
		return err
	}
	if isHosts {
		return nil
	}
	return e.Remove(kind)
}

// CheckEmpty fails with ENOTEMPTY if a directory in d holds anything that has not been deleted, even if that is hidden.
func (d *Dir) CheckEmpty(name string) error {
	child, err := d.OpenChild(name, ToRead)
	if err != nil {
		return err
	}
	defer child.Close()
	return child.Each(func(tree.Entry, *tree.Stat) error { return unix.ENOTEMPTY })
}

// Each visits what FindEvenHidden finds in the directory, and stops at the first error.
func (d *Dir) Each(visit func(tree.Entry, *tree.Stat) error) error {
	host, layer := d.Sides()
	for _, side := range []int{host, layer} {
		err := tree.Each(side, func(listed tree.Entry) error {
			e, stat, err := d.FindEvenHidden(listed.Name)
			if errors.Is(err, unix.ENOENT) || err == nil && e.Dir != side {
				return nil
			}
			if err != nil {
				return err
			}
			return visit(e, stat)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
