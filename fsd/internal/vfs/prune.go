package vfs

import (
	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
)

// A copy in a layer hides the host's later changes. So one that does not differ from what it was copied from, or has
// been applied, is pruned. Pruning is never needed for safety: whatever cannot be pruned stays as it is.

// PruneLayer prunes all that it can in the layer of the share whose root is given.
func (fs *FS) PruneLayer(root *Node) error { return root.WithDir(ToRead, fs.pruneAll) }

// Prune drops the layer's copy of one entry if it can, and reports whether it did.
func (fs *FS) Prune(d *Dir, name string) bool {
	path := d.pathOf(name)
	if d.Share.Layer == nil || !d.Share.Layer.Marked(path) {
		return false
	}
	e := d.upperEntry(name)
	stat, err := e.Stat()
	if err != nil {
		return false
	}
	if stat.Kind() == tree.Dir {
		return fs.pruneDir(d, name, stat)
	}
	if stat.Nlink > 1 {
		return false
	}
	if n := fs.Known(d, e, stat); n != nil && len(n.handles) > 0 {
		return false
	}
	if !d.Share.dropUnchangedCopy(e, path, stat.Kind()) {
		return false
	}
	fs.noteUnlinked(d.identify(e, stat), stat)
	return true
}

// dropUnchangedCopy removes a file and its mark if the file is the same as its base, and reports whether it did.
func (s *Share) dropUnchangedCopy(e tree.Entry, path []string, kind uint32) bool {
	version, err := layer.Inspect(e)
	if err != nil || version.State != s.Layer.Base(path).State {
		return false
	}
	if s.inReview() && kind == tree.File {
		// The guest knows this version, until it reads the host's.
		if err := s.Layer.RecordRead(path, version); err != nil {
			return false
		}
	}
	if err := s.Layer.Unmark(path); err != nil {
		return false
	}
	if err := layer.Remove(e, kind); err != nil {
		_ = s.Layer.Mark(path, version) // Without the mark, the host's next change to the file is a conflict.
		return false
	}
	_ = s.Layer.Unmark(path) // A one-shot fsd may have marked it meanwhile.
	return true
}

// pruneDir drops a directory that the host has removed, if it holds nothing of the guest's.
func (fs *FS) pruneDir(d *Dir, name string, stat *tree.Stat) bool {
	child, err := d.openChild(name, ToRead)
	if err != nil {
		return false
	}
	defer child.close()
	path := child.Location.Path
	if child.Lower != tree.NoFD || len(path) >= tree.MaxDepth || d.Share.Layer.Base(path).Mode != stat.FullMode() {
		return false
	}
	_ = fs.pruneAll(child) // If this fails, the directory is not empty and stays.
	e := d.upperEntry(name)
	if err := layer.Remove(e, tree.Dir); err != nil {
		return false
	}
	_ = d.Share.Layer.Unmark(path) // If the mark stays, it is a deletion of what is not there.
	fs.noteUnlinked(d.identify(e, stat), stat)
	return true
}

func (fs *FS) pruneAll(d *Dir) error {
	return tree.Each(d.Upper, func(e tree.Entry) error {
		if fs.Prune(d, e.Name) {
			return nil
		}
		child, err := d.openChild(e.Name, ToRead)
		if err != nil {
			return nil // It is no directory.
		}
		defer child.close()
		if child.Lower != tree.NoFD && len(child.Location.Path) < tree.MaxDepth {
			_ = fs.pruneAll(child) // Its siblings can still be pruned.
		}
		return nil
	})
}
