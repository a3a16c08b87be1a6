package live

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/files"
)

// A file is moved between the host's directory and the layer by a copy. A directory is not: that rename fails with
// EXDEV, on which mv copies.

// Rename moves a name in from, which was opened ToChange, to newName in the directory toNode of the same share.
func (fs *FS) Rename(from *vfs.Dir, name string, toNode *vfs.Node, newName []byte, how files.Rename) error {
	if from.Share.Held == nil {
		return fs.FS.Rename(from, name, toNode, newName, how)
	}
	defer fs.Retain(from.Node)()
	defer fs.Retain(toNode)()
	return toNode.WithName(newName, vfs.ToChange, func(to *vfs.Dir, newName string) error {
		source, err := fs.look(from, name)
		if err != nil {
			return err
		}
		target, err := fs.look(to, newName)
		if err != nil {
			return err
		}
		if err := checkEnds(source, target, how); err != nil {
			return err
		}
		isSameFile := target.stat != nil && target.stat.ID() == source.stat.ID()
		if isSameFile && (slices.Equal(source.path(), target.path()) || !target.isDir() && target.stat.Nlink > 1) {
			return nil // A rename between two names of one file does nothing.
		}
		if how == files.Rename_exchange {
			return fs.exchange(source, target)
		}
		return fs.move(source, target, how)
	})
}

func checkEnds(source, target place, how files.Rename) error {
	switch {
	case how > files.Rename_exchange:
		return unix.EINVAL
	case source.stat == nil, target.stat == nil && how == files.Rename_exchange:
		return unix.ENOENT
	case target.stat == nil || how == files.Rename_exchange:
		return nil
	case how == files.Rename_keep:
		return unix.EEXIST
	case source.isDir() && !target.isDir():
		return unix.ENOTDIR
	case !source.isDir() && target.isDir():
		return unix.EISDIR
	}
	return nil
}

func (fs *FS) move(source, target place, how files.Rename) error {
	// Where the host ignores letter case, the two may be spellings of one name.
	isRespelled := target.stat != nil && target.stat.ID() == source.stat.ID()
	if target.stat != nil && !isRespelled {
		if err := target.prepareToLose(); err != nil {
			return err
		}
	}
	if !source.isDir() {
		if err := fs.moveFile(source, target, how); err != nil {
			return err
		}
	} else if err := fs.moveDir(source, target, how); err != nil {
		return err
	}
	if target.stat != nil && !isRespelled {
		target.record.Unlinked(target.stat)
	}
	fs.Relocate(target.dir, target.name)
	return nil
}

// renameOnHost moves one of the host's entries to target, in the place of whatever the layer has there.
func (fs *FS) renameOnHost(from *vfs.Dir, name string, target place, how files.Rename) error {
	if target.isHeld() || target.dir.Share.Held.Marked(target.path()) {
		how = files.Rename_replace
	}
	err := fs.tryHost(target.dir, func() error { return fs.RenameUpper(from, name, target.dir, target.name, how) })
	if err != nil {
		return err
	}
	return fs.dropHeld(target)
}

func (fs *FS) moveFile(source, target place, how files.Rename) error {
	share := source.dir.Share
	host, err := target.dir.HostEntry(target.name).Stat()
	hostCanTake := target.dir.Upper != tree.NoFD && (err != nil || host.Kind() != tree.Dir)
	if hostCanTake && !source.isHeld() {
		err := fs.renameOnHost(source.dir, source.name, target, how)
		if err == nil {
			source.record.Vacated()
			target.record.TakeFile(source.record)
		}
		if !fs.holds(share, err, protect.Hold, protect.HoldRemoval) {
			return err
		}
	}
	if !source.isHeld() {
		// The copy must not be made unless the removal can be.
		err := source.dir.Location.Child(source.name).CheckRemove(source.entry, source.stat.Kind())
		if err != nil && !fs.holds(share, err, protect.Hold, protect.HoldRemoval) {
			return err
		}
	}
	if err := fs.copyFile(source, target, hostCanTake); err != nil {
		return err
	}
	if err := fs.remove(source); err != nil {
		return err
	}
	source.record.Unlinked(source.stat)
	source.record.Vacated()
	return nil
}

// copyFile gives target a copy of a file or symlink, on the host if that may have it.
func (fs *FS) copyFile(source, target place, hostCanTake bool) error {
	if hostCanTake {
		if err := fs.copyToHost(source, target); !fs.holds(target.dir.Share, err, protect.Hold) {
			return err
		}
	}
	if err := fs.copyToLayer(source, target); err != nil {
		return err
	}
	if target.stat != nil {
		fs.NoteUnlinked(target.dir, target.entry, target.stat)
	}
	return target.dir.WhiteOut(target.name)
}

// copyToHost makes the copy under a name that is not protected, so that the rename into place is what is checked.
func (fs *FS) copyToHost(source, target place) error {
	if err := source.keep(); err != nil {
		return err
	}
	d, kind := target.dir, source.stat.Kind()
	if _, err := d.Location.CheckCreate(d.HostEntry(target.name), kind); isHoldable(err) {
		return err
	}
	temporary := d.HostEntry(fs.temporaryName())
	if _, err := d.Location.CheckCreate(temporary, kind); err != nil {
		return err
	}
	_, err := layer.Copy(source.entry, temporary)
	if err == nil {
		err = fs.renameOnHost(d, temporary.Name, target, files.Rename_replace)
	}
	if err != nil {
		_ = temporary.Remove(kind) // It may never have been made.
		return err
	}
	target.noteCreated()
	if n := fs.Known(source.dir, source.entry, source.stat); n != nil {
		return fs.Follow(n, d, d.HostEntry(target.name))
	}
	return nil
}

func isHoldable(err error) bool {
	refusal, isRefusal := errors.AsType[*protect.Refusal](err)
	return isRefusal && refusal.Remedy == protect.Hold
}

// A movedEntry is a directory that is being moved, or something in it.
type movedEntry struct {
	// path leads to it from that directory.
	path     []string
	from, to *history.Name
}

func (fs *FS) moveDir(source, target place, how files.Rename) error {
	if isUnder(target, source) {
		return unix.EINVAL
	}
	moved, err := fs.trackTree(source)
	if err != nil {
		return err
	}
	if err := fs.trackTargets(moved, target, nil); err != nil {
		return err
	}
	if source.isHeld() {
		err = fs.moveHeldDir(source, target)
	} else {
		err = fs.moveHostDir(source, target, how)
	}
	if err == nil {
		noteMoved(moved)
	}
	return err
}

func isUnder(inner, outer place) bool {
	dir, top := inner.dir.Location.Path, outer.path()
	return len(dir) >= len(top) && slices.Equal(dir[:len(top)], top)
}

func (fs *FS) moveHeldDir(source, target place) error {
	d := target.dir
	if d.Upper != tree.NoFD {
		_, err := d.Location.CheckCreate(d.HostEntry(target.name), tree.Dir)
		if !fs.holds(d.Share, err, protect.Hold) || d.HostEntry(target.name).Exists() {
			return unix.EXDEV
		}
	}
	e, err := fs.layerEntry(target)
	if err != nil {
		return err
	}
	fs.touch(source.dir)
	return source.entry.Rename(e, files.Rename_replace)
}

// moveHostDir moves what is held in the directory along with it.
func (fs *FS) moveHostDir(source, target place, how files.Rename) error {
	if target.dir.Upper == tree.NoFD {
		return unix.EXDEV
	}
	held := source.dir.Share.Held
	marked, err := markedUnder(source)
	if err != nil {
		return err
	}
	placeholder := source.dir.LayerEntry(source.name)
	var newPlaceholder tree.Entry
	if placeholder.Exists() {
		if newPlaceholder, err = fs.layerEntry(target); err != nil {
			return err
		}
	}
	isCovered := target.stat == nil && held.Marked(target.path()) || target.isDir()
	err = fs.renameOnHost(source.dir, source.name, target, how)
	isInTheWay := isCovered && (errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.ENOTDIR))
	if isInTheWay || fs.MayHold && isHoldable(err) {
		return unix.EXDEV
	}
	if err != nil {
		return err
	}
	var errs []error
	if placeholder.Exists() {
		fs.touch(source.dir)
		errs = append(errs, placeholder.Rename(newPlaceholder, files.Rename_replace))
	}
	for _, path := range marked {
		errs = append(errs, held.MoveMark(slices.Concat(source.path(), path), slices.Concat(target.path(), path)))
	}
	return errors.Join(errs...)
}

// markedUnder returns the paths, from the host's directory at p, of the host's files there that are marked.
func markedUnder(p place) ([][]string, error) {
	held := p.dir.Share.Held
	if !p.isDir() || !held.HasMarks() {
		return nil, nil
	}
	var marked [][]string
	var visit func(e tree.Entry, path []string) error
	visit = func(e tree.Entry, path []string) error {
		if held.Marked(slices.Concat(p.path(), path)) {
			marked = append(marked, path)
		}
		if len(path) > tree.MaxDepth {
			return unix.EXDEV
		}
		dir, _ := e.OpenDir() // It may be no directory.
		defer tree.Close(dir)
		return tree.Each(dir, func(child tree.Entry) error {
			return visit(child, append(slices.Clip(path), child.Name))
		})
	}
	err := visit(p.entry, nil)
	return marked, err
}

func (fs *FS) exchange(a, b place) error {
	if isUnder(a, b) || isUnder(b, a) {
		return unix.EINVAL
	}
	var trees [2][]movedEntry
	for i, p := range []place{a, b} {
		marked, err := markedUnder(p)
		if err != nil {
			return err
		}
		if len(marked) > 0 || p.dir.LayerEntry(p.name).Exists() {
			return unix.EXDEV
		}
		if trees[i], err = fs.trackTree(p); err != nil {
			return err
		}
	}
	if err := errors.Join(fs.trackTargets(trees[0], b, trees[1]), fs.trackTargets(trees[1], a, trees[0])); err != nil {
		return err
	}
	if err := fs.RenameUpper(a.dir, a.name, b.dir, b.name, files.Rename_exchange); err != nil {
		return err
	}
	noteMoved(slices.Concat(trees[0], trees[1]))
	return nil
}

// trackTree tracks all that is under p, after p itself.
func (fs *FS) trackTree(p place) ([]movedEntry, error) {
	moved := []movedEntry{{from: p.record}}
	share := p.dir.Share
	if share.History == nil || !p.isDir() {
		return moved, nil
	}
	top := len(p.path())
	var visit func(parent *vfs.Dir, name string) error
	visit = func(parent *vfs.Dir, name string) error {
		if len(parent.Location.Path) > tree.MaxDepth {
			return unix.EXDEV
		}
		d, err := parent.OpenChild(name, vfs.ToRead)
		if err != nil {
			return err
		}
		defer d.Close()
		return d.Each(func(e tree.Entry, stat *tree.Stat) error {
			path := d.PathOf(e.Name)
			record, err := fs.track(share, path, stat)
			if err != nil {
				return err
			}
			moved = append(moved, movedEntry{path: path[top:], from: record})
			if stat.Kind() != tree.Dir {
				return nil
			}
			return visit(d, e.Name)
		})
	}
	err := visit(p.dir, p.name)
	return moved, err
}

// trackTargets tracks where each entry is to go. occupants are what is there, if that is moved too.
func (fs *FS) trackTargets(moved []movedEntry, target place, occupants []movedEntry) error {
	tracked := map[string]*history.Name{"": target.record}
	for _, occupant := range occupants {
		tracked[strings.Join(occupant.path, "/")] = occupant.from
	}
	for i, entry := range moved {
		record, isTracked := tracked[strings.Join(entry.path, "/")]
		if !isTracked {
			var err error
			record, err = fs.track(target.dir.Share, slices.Concat(target.path(), entry.path), nil)
			if err != nil {
				return err
			}
		}
		moved[i].to = record
	}
	return nil
}

func noteMoved(moved []movedEntry) {
	for _, entry := range moved {
		entry.from.Vacated()
	}
	for _, entry := range moved {
		entry.to.TakeFile(entry.from)
	}
}
