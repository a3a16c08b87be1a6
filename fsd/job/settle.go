package main

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
	"quoll/schemas/job"
)

// each tells of the changes for which act fails, and goes on.
func (r review) each(changes []job.Change, act func([]string, job.Change) error) error {
	for _, change := range changes {
		path, err := tree.Split(change.Path)
		if err == nil {
			err = act(path, change)
		}
		if errors.Is(err, unix.ENOTEMPTY) {
			err = errors.New("it still holds files")
		}
		if err != nil {
			if err := r.tell(job.Change{Path: change.Path, Problem: err.Error()}); err != nil {
				return err
			}
		}
	}
	return r.layer.SignalChange()
}

func (r review) inTop(path []string) bool {
	return tree.WithEntry(r.layer.Upper, path, func(e tree.Entry) error {
		_, err := e.Stat()
		return err
	}) == nil
}

// settleApplied makes what a change has delivered the base of the guest's next. It can be repeated.
func (r review) settleApplied(path []string, c job.Change) error {
	if c.After.Mode == 0 {
		return r.layer.Unmark(path)
	}
	for _, side := range []int{r.layer.Upper, r.host} {
		if version, err := read(side, path, io.Discard); err == nil && version.State == c.After {
			return r.settle(path, version)
		}
	}
	return r.settle(path, layer.Version{State: c.After})
}

// settle notes that the host has all that the guest's version of a path brings.
// The guest's fsd may drop its copy at any moment, and a mark that outlived the copy would be a deletion.
func (r review) settle(path []string, guest layer.Version) error {
	if guest.Mode == 0 {
		return r.layer.Unmark(path)
	}
	deleted := !r.inTop(path) && r.layer.Marked(path)
	if !deleted && !r.inTop(path) {
		return nil
	}
	err := r.layer.Mark(path, guest)
	if errors.Is(err, unix.ENOSPC) && guest.IsText {
		guest.IsText = false
		err = r.layer.Mark(path, guest)
	}
	if err == nil && !deleted && !r.inTop(path) {
		return r.layer.Unmark(path)
	}
	return err
}

// discard brings back the folders above a file too.
func (r review) discard(path []string, _ job.Change) error {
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
		// Where the guest has put a file in a folder's place, that file stays.
		if !r.inTop(path[:end]) {
			if err := r.layer.Unmark(path[:end]); err != nil {
				return err
			}
		}
	}
	return nil
}

// discardMode gives a folder in top the mode that it got when it was copied there.
func (r review) discardMode(e tree.Entry, path []string, base layer.Version) error {
	base.Mode |= unix.S_IRWXU
	if err := layer.Chmod(e, base.Mode); err != nil {
		return err
	}
	return r.layer.Mark(path, base)
}
