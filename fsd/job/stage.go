package main

import (
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
	"quoll/schemas/job"
)

var (
	errNotShown    = errors.New("the guest has changed it since it was listed")
	errHostMovedOn = errors.New("you have changed it since it was listed")
)

// A conflict is an error that belongs to one change. Any other ends the job.
type conflict struct{ error }

// stage writes what the Nth change makes of the host's file to N in a folder, and tells of each that no longer holds.
func (r review) stage(folder int, changes []job.Change) error {
	for number, change := range changes {
		path, err := tree.Split(change.Path)
		if err == nil {
			err = r.stageOne(tree.Entry{Dir: folder, Name: strconv.Itoa(number)}, path, change)
		}
		if _, ok := errors.AsType[conflict](err); ok {
			err = r.tell(job.Change{Path: change.Path, Problem: err.Error()})
		} else if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			return r.tell(job.Change{Path: change.Path, DiskFull: true})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r review) stageOne(staged tree.Entry, path []string, c job.Change) error {
	if c.After.Mode&unix.S_IFMT != tree.File {
		result, _, err := r.confirm(path, c, io.Discard)
		if err != nil || result.Kind() != tree.Symlink {
			return err
		}
		return unix.Symlinkat(string(result.Text), staged.Dir, staged.Name)
	}
	file, err := staged.Create(0o600)
	if err != nil {
		return err
	}
	return errors.Join(r.stageFile(file, staged, path, c), file.Close())
}

// stageFile first copies the guest's file, since that is mostly the result.
func (r review) stageFile(file *os.File, staged tree.Entry, path []string, c job.Change) error {
	result, s, err := r.confirm(path, c, file)
	if err != nil {
		return err
	}
	if result.Hash == s.guest.Hash {
		return unix.Fchmod(int(file.Fd()), result.Mode&0o777)
	}
	if err := staged.Remove(tree.File); err != nil {
		return err
	}
	merged, err := staged.Create(result.Mode & 0o777)
	if err != nil {
		return err
	}
	if result.IsText {
		_, err = merged.Write(result.Text)
	} else if copied, readErr := read(r.host, path, merged); readErr != nil {
		err = readErr
	} else if copied.Hash != result.Hash {
		err = conflict{errHostMovedOn}
	}
	return errors.Join(err, merged.Close())
}

// confirm resolves a change again, and fails unless the guest's side is as it was listed.
func (r review) confirm(path []string, c job.Change, contents io.Writer) (result layer.Version, s sides, err error) {
	if s, err = r.sidesOf(path, contents); err != nil {
		return result, s, err
	}
	if c.Before.Mode == 0 && s.host.Mode == 0 {
		s.base = layer.Version{} // The user has named a file that they deleted.
	}
	if s.guest.State != c.After || s.base.State != c.Before {
		return result, s, conflict{errNotShown}
	}
	if result, err = r.resolve(path, s); err != nil {
		return result, s, conflict{err}
	} else if result.State == s.host.State || result.Kind() == tree.Dir && result.Mode != c.FolderMode {
		return result, s, conflict{errHostMovedOn}
	}
	return result, s, nil
}
