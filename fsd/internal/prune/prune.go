// Package prune drops what a layer no longer needs. A copy in a layer hides the host's later changes, so one that does
// not differ from what it was copied from, or has been applied, should go. Pruning is never needed for safety:
// whatever cannot be pruned stays as it is. The guest has made all that is in a layer.
package prune

import (
	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
)

// Layer prunes all that it can in the layer of the share whose root is given, if that has one.
func Layer(fs *vfs.FS, root *vfs.Node) error {
	return root.WithDir(vfs.ToRead, func(d *vfs.Dir) error { return pruneAll(fs, d) })
}

// Entry drops the layer's copy of one entry if it can, and reports whether it did.
func Entry(fs *vfs.FS, d *vfs.Dir, name string) bool {
	e := d.LayerEntry(name)
	stat, err := e.Stat()
	if err != nil {
		return false
	}
	path := d.PathOf(name)
	if !d.Share.AnyLayer().Marked(path) {
		return false
	}
	if stat.Kind() == tree.Dir {
		return pruneDir(fs, d, name, stat)
	}
	if stat.Nlink > 1 {
		return false
	}
	if n := fs.Known(d, e, stat); n != nil && n.IsOpen() {
		return false
	}
	if !dropUnchangedCopy(d.Share, e, path, stat.Kind()) {
		return false
	}
	fs.NoteUnlinked(d, e, stat)
	return true
}

// dropUnchangedCopy removes a file and its mark if the file is the same as its base, and reports whether it did.
func dropUnchangedCopy(share *vfs.Share, e tree.Entry, path []string, kind uint32) bool {
	changes := share.AnyLayer()
	version, err := layer.Inspect(e)
	if err != nil || version.State != changes.Base(path).State {
		return false
	}
	if share.InReview() && kind == tree.File {
		// The guest knows this version, until it reads the host's.
		if err := changes.RecordRead(path, version); err != nil {
			return false
		}
	}
	if err := changes.Unmark(path); err != nil {
		return false
	}
	if err := layer.Remove(e, kind); err != nil {
		_ = changes.Mark(path, version) // Without the mark, the host's next change to the file is a conflict.
		return false
	}
	_ = changes.Unmark(path) // A one-shot fsd may have marked it meanwhile.
	return true
}

// pruneDir drops a directory that the host has removed, if it holds nothing of the guest's.
func pruneDir(fs *vfs.FS, d *vfs.Dir, name string, stat *tree.Stat) bool {
	child, err := d.OpenChild(name, vfs.ToRead)
	if err != nil {
		return false
	}
	defer child.Close()
	changes := d.Share.AnyLayer()
	path := child.Location.Path
	host, _ := child.Sides()
	if host != tree.NoFD || len(path) >= tree.MaxDepth || changes.Base(path).Mode != stat.FullMode() {
		return false
	}
	_ = pruneAll(fs, child) // If this fails, the directory is not empty and stays.
	e := d.LayerEntry(name)
	if err := layer.Remove(e, tree.Dir); err != nil {
		return false
	}
	_ = changes.Unmark(path) // If the mark stays, it is a deletion of what is not there.
	fs.NoteUnlinked(d, e, stat)
	return true
}

func pruneAll(fs *vfs.FS, d *vfs.Dir) error {
	_, inLayer := d.Sides()
	return tree.Each(inLayer, func(e tree.Entry) error {
		if Entry(fs, d, e.Name) {
			return nil
		}
		child, err := d.OpenChild(e.Name, vfs.ToRead)
		if err != nil {
			return nil // It is no directory.
		}
		defer child.Close()
		if host, _ := child.Sides(); host != tree.NoFD && len(child.Location.Path) < tree.MaxDepth {
			_ = pruneAll(fs, child) // Its siblings can still be pruned.
			Placeholder(d, e.Name)
		}
		return nil
	})
}

// Placeholder drops a directory of a share's Held if it is empty and the host has it too. It reports whether it did.
func Placeholder(d *vfs.Dir, name string) bool {
	held := d.LayerEntry(name)
	if d.Share.Held == nil || !held.Exists() {
		return false
	}
	if host, err := d.HostEntry(name).Stat(); err != nil || host.Kind() != tree.Dir {
		return false
	}
	// The mark goes first, or it would be a deletion.
	return d.Share.Held.Unmark(d.PathOf(name)) == nil && held.Remove(tree.Dir) == nil
}
