package review

import (
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
	"quoll/schemas/fsdjob"
)

var (
	errGuestChangedSince = errors.New("the guest has changed it since it was listed")
	errHostChangedSince  = errors.New("you have changed it since it was listed")
)

// A conflictError belongs to one change. Any other error ends the job.
type conflictError struct{ error }

// Stage writes what the Nth change makes of the host's file to the name N in dir. It sends each change that no longer
// holds, and stops at the first for which the disk has no room.
func (r Review) Stage(dir int, changes []fsdjob.Change) error {
	for number, change := range changes {
		err := r.stageChange(tree.Entry{Dir: dir, Name: strconv.Itoa(number)}, change)
		if _, isConflict := errors.AsType[conflictError](err); isConflict {
			err = r.send(fsdjob.Change{Path: change.Path, Problem: err.Error()})
		} else if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			return r.send(fsdjob.Change{Path: change.Path, DiskFull: true})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r Review) stageChange(staged tree.Entry, change fsdjob.Change) error {
	path, err := tree.Split(change.Path)
	if err != nil {
		return err
	}
	if change.After.Mode&unix.S_IFMT != tree.File {
		result, err := r.confirm(path, change, io.Discard)
		if err != nil || result.Kind() != tree.Symlink {
			return err
		}
		return unix.Symlinkat(string(result.Text), staged.Dir, staged.Name)
	}
	file, err := staged.Create(0o600)
	if err != nil {
		return err
	}
	stageErr := r.stageFile(file, staged, path, change)
	return errors.Join(stageErr, file.Close())
}

// stageFile first copies the guest's file, since that is usually the result.
func (r Review) stageFile(file *os.File, staged tree.Entry, path []string, change fsdjob.Change) error {
	result, err := r.confirm(path, change, file)
	if err != nil {
		return err
	}
	if result.Hash == change.After.Hash {
		return unix.Fchmod(int(file.Fd()), result.Mode&0o777)
	}
	if err := staged.Remove(tree.File); err != nil {
		return err
	}
	merged, err := staged.Create(result.Mode & 0o777)
	if err != nil {
		return err
	}
	writeErr := r.writeResult(merged, path, result)
	return errors.Join(writeErr, merged.Close())
}

// writeResult writes a version that is not the guest's: a merged text, or else the host's own file.
func (r Review) writeResult(out io.Writer, path []string, result layer.Version) error {
	if result.IsText {
		_, err := out.Write(result.Text)
		return err
	}
	copied, err := readVersion(r.host, path, out)
	if err != nil {
		return err
	}
	if copied.Hash != result.Hash {
		return conflictError{errHostChangedSince}
	}
	return nil
}

// confirm resolves a change again, and fails unless the guest's side is as it was listed. It copies the guest's
// contents to a writer.
func (r Review) confirm(path []string, change fsdjob.Change, contents io.Writer) (layer.Version, error) {
	s, err := r.readSides(path, contents)
	if err != nil {
		return layer.Version{}, err
	}
	if change.Before.Mode == 0 && s.host.Mode == 0 {
		s.base = layer.Version{} // The user has named a file that they deleted.
	}
	if s.guest.State != change.After || s.base.State != change.Before {
		return layer.Version{}, conflictError{errGuestChangedSince}
	}
	result, err := r.resolve(path, s)
	if err != nil {
		return layer.Version{}, conflictError{err}
	}
	if result.State == s.host.State || result.Kind() == tree.Dir && result.Mode != change.FolderMode {
		return layer.Version{}, conflictError{errHostChangedSince}
	}
	return result, nil
}
