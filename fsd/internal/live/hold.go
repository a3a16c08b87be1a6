package live

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/prune"
	"quoll/fsd/internal/quota"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/files"
)

// The layer has each held file at its path, under placeholders for the host's directories. A mark with no file is a
// held removal.

// maxSiblings bounds the files that are held because one directory becomes a git directory.
const maxSiblings = 256

// holds reports whether the change that ended with err is to be held, and if so tells OnHold.
func (fs *FS) holds(share *vfs.Share, err error, remedies ...protect.Remedy) bool {
	refusal, isRefusal := errors.AsType[*protect.Refusal](err)
	if !isRefusal || !fs.MayHold || !slices.Contains(remedies, refusal.Remedy) {
		return false
	}
	fs.OnHold(share, refusal)
	return true
}

// tryHost makes a change that gives d a new name, once the files that this would bring to life have been held.
func (fs *FS) tryHost(d *vfs.Dir, change func() error) error {
	err := change()
	for range maxSiblings {
		if !fs.holds(d.Share, err, protect.HoldSibling) {
			break
		}
		refusal, _ := errors.AsType[*protect.Refusal](err)
		if fs.holdSibling(d, strings.Split(refusal.Path, "/")[len(d.Location.Path):]) != nil {
			break
		}
		err = change()
	}
	return err
}

// holdSibling moves the file at a path under d from the host's directory to the layer.
func (fs *FS) holdSibling(d *vfs.Dir, path []string) error {
	if len(path) > 1 {
		child, err := d.OpenChild(path[0], vfs.ToChange)
		if err != nil {
			return err
		}
		defer child.Close()
		return fs.holdSibling(child, path[1:])
	}
	p, err := fs.look(d, path[0])
	if err != nil {
		return err
	}
	if p.stat == nil || p.isHeld() || p.isDir() {
		return unix.EPERM
	}
	// It is not protected yet, unless by a git directory further up.
	if err := d.Location.Child(p.name).CheckRemove(p.entry, p.stat.Kind()); err != nil {
		return err
	}
	if err := fs.copyToLayer(p, p); err != nil {
		return err
	}
	return p.entry.Remove(p.stat.Kind())
}

// layerEntry returns p's entry in the layer, whose directory it makes.
func (fs *FS) layerEntry(p place) (tree.Entry, error) {
	d := p.dir
	if d.Location.Child(p.name).Hidden() {
		return tree.Entry{}, unix.EPERM
	}
	if err := fs.Quota.Charge(d.Share.Held.Upper, quota.EntryCost); err != nil {
		return tree.Entry{}, err
	}
	fs.touch(d)
	if d.Held == tree.NoFD {
		dir, err := d.Share.Held.OpenUpperDir(d.Location.Path)
		if err != nil {
			return tree.Entry{}, err
		}
		d.Held = dir
	}
	return d.LayerEntry(p.name), nil
}

func (fs *FS) touch(d *vfs.Dir) {
	fs.touched = append(fs.touched, touchedDir{d.Share, d.Location.Path})
}

// copyToLayer puts a copy of a file or symlink in the layer, whole or not at all, and has its node stand for the copy.
func (fs *FS) copyToLayer(from, to place) error {
	if err := from.keep(); err != nil {
		return err
	}
	held := to.dir.Share.Held
	target, err := fs.layerEntry(to)
	if err != nil {
		return err
	}
	if err := fs.Quota.Charge(held.Upper, from.stat.Size+vfs.MarkCost(from.stat)); err != nil {
		return err
	}
	scratch := held.Scratch()
	if _, err := layer.Copy(from.entry, scratch); err != nil {
		held.Scratch() // It may have filled the disk.
		return err
	}
	if err := scratch.Rename(target, files.Rename_replace); err != nil {
		return err
	}
	to.noteCreated()
	if n := fs.Known(from.dir, from.entry, from.stat); n != nil {
		return fs.Follow(n, to.dir, target)
	}
	return nil
}

// holdNode copies one of the host's files to the layer, where it is then changed.
func (fs *FS) holdNode(n *vfs.Node) error {
	if n.Kind == tree.Dir {
		return unix.EPERM
	}
	return n.WithEntry(vfs.ToRead, func(d *vfs.Dir, e tree.Entry, _ *tree.Stat) error {
		p, err := fs.look(d, e.Name)
		if err != nil {
			return err
		}
		if p.stat == nil || p.isHeld() {
			return unix.ESTALE
		}
		if err := fs.copyToLayer(p, p); err != nil {
			return err
		}
		return d.WhiteOut(p.name) // This comes last, or a crash would make it a removal.
	})
}

// orHold makes a change to a file, and if the host must not get that, makes it again to a copy in the layer.
func (fs *FS) orHold(n *vfs.Node, change func() error) error {
	err := change()
	if n.Share.Held == nil || n.Kind == tree.Dir || !fs.holds(n.Share, err, protect.Hold) {
		return err
	}
	if holdErr := fs.holdNode(n); errors.Is(holdErr, unix.ESTALE) {
		return err // It has been moved while it was open.
	} else if holdErr != nil {
		return holdErr
	}
	return change()
}

// dropHeld makes the host's entry at p the one that the guest sees.
func (fs *FS) dropHeld(p place) error {
	if err := p.dir.Share.Held.Unmark(p.path()); err != nil {
		return err
	}
	if !p.isHeld() {
		return nil
	}
	return fs.removeHeld(p)
}

func (fs *FS) removeHeld(p place) error {
	if err := layer.Remove(p.entry, p.stat.Kind()); err != nil {
		return err
	}
	fs.NoteUnlinked(p.dir, p.entry, p.stat)
	fs.touch(p.dir)
	return nil
}

// dropPlaceholders removes the layer's directories on a path that hold nothing any more.
func dropPlaceholders(share *vfs.Share, path []string) {
	for end := len(path); end > 0; end-- {
		dropped := false
		_ = share.WithDirAt(path[:end-1], vfs.ToRead, func(d *vfs.Dir) error { // One that has gone holds nothing.
			dropped = prune.Placeholder(d, path[end-1]) || !d.LayerEntry(path[end-1]).Exists()
			return nil
		})
		if !dropped {
			return
		}
	}
}
