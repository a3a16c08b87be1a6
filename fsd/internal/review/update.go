package review

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
	"quoll/schemas/fsdjob"
)

// MarkApplied makes what each change has delivered the base of the guest's next change there. It can be repeated.
// It sends the changes for which that fails.
func (r Review) MarkApplied(changes []fsdjob.Change) error {
	return r.updateLayer(changes, r.markApplied)
}

// Discard drops whatever the layer has at the changes' paths. It sends the changes for which that fails.
func (r Review) Discard(changes []fsdjob.Change) error { return r.updateLayer(changes, r.discard) }

func (r Review) updateLayer(changes []fsdjob.Change, update func(path []string, change fsdjob.Change) error) error {
	for _, change := range changes {
		path, err := tree.Split(change.Path)
		if err == nil {
			err = update(path, change)
		}
		if err == nil {
			continue
		}
		problem := err.Error()
		if errors.Is(err, unix.ENOTEMPTY) {
			problem = "it still holds files"
		}
		if err := r.send(fsdjob.Change{Path: change.Path, Problem: problem}); err != nil {
			return err
		}
	}
	return r.layer.SignalChange()
}

// hasCopy reports whether the layer's upper directory has anything at a path.
func (r Review) hasCopy(path []string) bool {
	err := tree.WithEntry(r.layer.Upper, path, func(e tree.Entry) error {
		_, err := e.Stat()
		return err
	})
	return err == nil
}

func (r Review) markApplied(path []string, change fsdjob.Change) error {
	if change.After.Mode == 0 {
		return r.layer.Unmark(path)
	}
	// Either side may still have the text, which a later merge needs.
	for _, side := range []int{r.layer.Upper, r.host} {
		if version, err := readVersion(side, path, io.Discard); err == nil && version.State == change.After {
			return r.setBase(path, version)
		}
	}
	return r.setBase(path, layer.Version{State: change.After})
}

// setBase notes that the host has all that the guest's version of a path brings.
// The guest's fsd may drop its copy at any moment, and a mark that outlived the copy would be a deletion.
func (r Review) setBase(path []string, guest layer.Version) error {
	if guest.Mode == 0 {
		return r.layer.Unmark(path)
	}
	guestHasDeleted := !r.hasCopy(path) && r.layer.Marked(path)
	copyWasDropped := func() bool { return !guestHasDeleted && !r.hasCopy(path) }
	if copyWasDropped() {
		return nil
	}
	err := r.layer.Mark(path, guest)
	if errors.Is(err, unix.ENOSPC) && guest.IsText {
		guest.IsText = false
		err = r.layer.Mark(path, guest)
	}
	if err == nil && copyWasDropped() {
		return r.layer.Unmark(path)
	}
	return err
}

// discard also brings back the directories above a file, if the guest has deleted them.
func (r Review) discard(path []string, _ fsdjob.Change) error {
	base := r.layer.Base(path)
	err := tree.WithEntry(r.layer.Upper, path, func(e tree.Entry) error {
		stat, err := e.Stat()
		if err != nil {
			return err
		}
		if stat.Kind() == tree.Dir && base.Kind() == tree.Dir {
			return r.discardMode(e, path, base)
		}
		// The mark goes first, or a crash would make it a deletion.
		if err := r.layer.Unmark(path); err != nil {
			return err
		}
		return layer.Remove(e, stat.Kind())
	})
	if err != nil && !tree.IsMissing(err) {
		return err
	}
	for end := len(path); end > 0; end-- {
		if r.hasCopy(path[:end]) {
			continue // Where the guest has put a file in a directory's place, that file stays.
		}
		if err := r.layer.Unmark(path[:end]); err != nil {
			return err
		}
	}
	return nil
}

// discardMode gives an upper directory the mode that it got when it was copied up.
func (r Review) discardMode(e tree.Entry, path []string, base layer.Version) error {
	base.Mode |= unix.S_IRWXU
	if err := layer.Chmod(e, base.Mode); err != nil {
		return err
	}
	return r.layer.Mark(path, base)
}
