package share

import (
	"errors"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
	"quoll/internal/diskspace"
	"quoll/internal/ipc/jobwire"
)

// In a share with a layer, a file is copied into the layer before it is changed. In any other, the
// functions of this file find nothing to do.

// raise gives the folder a top.
func (s *Server) raise(f *folder) error {
	if f.top != tree.NoFD {
		return nil
	}
	return f.parent.inFolder(toRead, func(above *folder) error {
		if err := s.copyUp(above, f.name); err != nil {
			return err
		}
		top, err := above.at(f.name).OpenDir()
		if err == nil {
			f.top = top
		}
		return err
	})
}

// copyUp brings one entry to the top, and with it its node and all that is open on it.
func (s *Server) copyUp(f *folder, name string) error {
	if f.under == tree.NoFD {
		return nil
	}
	e, stat, err := f.find(name)
	if err != nil || e.Dir == f.top {
		return err
	} else if err := s.raise(f); err != nil {
		return err
	} else if err := s.charge(f.root, stat.Size+baseCost(stat)); err != nil {
		return err
	}
	if stat.Kind() == tree.Dir {
		err = f.root.Layer.CopyUpDir(f.place.Child(name).Path, stat, f.at(name))
	} else {
		err = f.root.Layer.CopyUp(f.place.Child(name).Path, e, f.at(name))
	}
	n := s.byIdentity[f.identify(e, stat)]
	if err != nil || n == nil {
		return err
	}
	if stat, err = f.at(name).Stat(); err != nil {
		return err
	}
	delete(s.byIdentity, n.identity)
	n.identity = f.identify(f.at(name), stat)
	s.byIdentity[n.identity] = n
	for _, h := range n.handles {
		tree.Close(h.fd) // Nothing may be changed through it, even if the copy cannot be opened.
		h.fd, _ = f.at(name).Open(unix.O_RDONLY, 0)
	}
	return nil
}

// baseCost is the most that the mark of one of the host's files can take.
func baseCost(stat *tree.Stat) int64 { return 2*entryCost + min(stat.Size, jobwire.MaxShown) }

// lift brings an entry and all that is in it to the top, so that it can be moved.
func (s *Server) lift(f *folder, name string) error {
	if f.under == tree.NoFD {
		return nil
	}
	e, stat, err := f.find(name)
	if err != nil {
		return err
	}
	if stat.Kind() != tree.Dir {
		return s.copyUp(f, name)
	} else if len(f.place.Path) > tree.MaxDepth {
		return unix.EXDEV // On which mv copies.
	}
	// With a node of its own, what is in it can be told from hard links elsewhere.
	n, err := s.remember(f, e, stat)
	if err != nil {
		return err
	}
	defer s.forget(n.id, 1)
	if err := s.copyUp(f, name); err != nil {
		return err
	}
	inner, err := f.child(name, toRead)
	if err != nil {
		return err
	}
	defer inner.close()
	inner.node = n
	err = tree.Each(inner.under, func(e tree.Entry) error {
		// What is hidden or deleted stays behind, as does a socket.
		if err := s.lift(inner, e.Name); !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EPERM) {
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	return f.cover(name)
}

// cover marks the host's entry as one that the guest has done away with.
func (f *folder) cover(name string) error {
	path := f.place.Child(name).Path
	if f.under == tree.NoFD || f.root.Layer.Marked(path) {
		return nil
	}
	base, err := layer.Inspect(tree.Entry{Dir: f.under, Name: name})
	if err != nil || base.Mode == 0 {
		return err
	}
	if available, err := diskspace.Available(f.root.Layer.Upper); err != nil || available < int64(len(base.Text)) {
		base.IsText = false // A deletion must work on a full disk. Its patch then comes from the host's file.
	}
	return f.root.Layer.Mark(path, base)
}

// removeLayered removes e, which is what find returned.
func (f *folder) removeLayered(e tree.Entry, kind uint32) error {
	if kind == tree.Dir {
		inner, err := f.child(e.Name, toRead)
		if err != nil {
			return err
		}
		defer inner.close()
		for _, fd := range []int{inner.top, inner.under} {
			err = errors.Join(err, tree.Each(fd, func(e tree.Entry) error {
				if _, _, err := inner.findEvenHidden(e.Name); !errors.Is(err, unix.ENOENT) {
					return unix.ENOTEMPTY
				}
				return nil
			}))
		}
		if err != nil {
			return err
		}
	}
	// Under a file that the guest made, there may be one that it has never seen.
	if kind == tree.Dir || e.Dir == f.under {
		if err := f.cover(e.Name); err != nil {
			return err
		}
	}
	if err := f.rebase(e.Name); err != nil || e.Dir == f.under {
		return err
	}
	return e.Remove(kind)
}

// tidy drops a copy that does not differ from what it was copied from, or has been applied, so that
// the host's later changes show. It reports whether it did.
func (s *Server) tidy(f *folder, name string) bool {
	e, path := f.at(name), f.place.Child(name).Path
	if f.root.Layer == nil || !f.root.Layer.Marked(path) {
		return false
	}
	stat, err := e.Stat()
	if err == nil && stat.Kind() == tree.Dir {
		return s.tidyFolder(f, name, stat)
	} else if err != nil || stat.Nlink > 1 {
		return false
	} else if n := s.byIdentity[f.identify(e, stat)]; n != nil && len(n.handles) > 0 {
		return false
	}
	version, err := layer.Inspect(e)
	if err != nil || version.State != f.root.Layer.Base(path).State {
		return false
	}
	// The guest knows this version, until it reads the host's.
	if f.root.inReview() && stat.Kind() == tree.File && f.root.Layer.RecordRead(path, version) != nil {
		return false
	}
	if f.root.Layer.Unmark(path) != nil {
		return false
	} else if layer.Remove(e, stat.Kind()) != nil {
		_ = f.root.Layer.Mark(path, version) // If not, the host's next change to it is a conflict.
		return false
	}
	_ = f.root.Layer.Unmark(path) // A one-shot fsd may have marked it meanwhile.
	s.gone(f.identify(e, stat), stat)
	return true
}

// tidyFolder drops a folder that the host has removed, if it holds nothing of the guest's.
func (s *Server) tidyFolder(f *folder, name string, stat *tree.Stat) bool {
	inner, err := f.child(name, toRead)
	if err != nil {
		return false
	}
	defer inner.close()
	path := inner.place.Path
	if inner.under != tree.NoFD || len(path) >= tree.MaxDepth || f.root.Layer.Base(path).Mode != stat.FullMode() {
		return false
	}
	_ = s.tidyAll(inner) // Then it is not empty.
	if layer.Remove(f.at(name), tree.Dir) != nil {
		return false
	}
	_ = f.root.Layer.Unmark(path) // If not, it is a deletion of what is not there.
	s.gone(f.identify(f.at(name), stat), stat)
	return true
}

// tidyAll goes through a folder's top. What it cannot reach stays as it is.
func (s *Server) tidyAll(f *folder) error {
	return tree.Each(f.top, func(e tree.Entry) error {
		if s.tidy(f, e.Name) {
			return nil
		}
		inner, err := f.child(e.Name, toRead)
		if err != nil {
			return nil //nolint:nilerr // It is no folder.
		}
		if inner.under != tree.NoFD && len(inner.place.Path) < tree.MaxDepth {
			_ = s.tidyAll(inner)
		}
		inner.close()
		return nil
	})
}
