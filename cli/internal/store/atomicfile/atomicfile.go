// Package atomicfile creates, replaces and removes files whole or not at all, even across a crash or a power cut.
//
// Work is done in a locked scratch directory, and renamed into place. A scratch directory that nobody has locked was
// left by a command that died, and may be removed. The package trusts the user's own state, but not what a guest has
// written into a directory that is to be removed.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"quoll/cli/internal/store/flock"
)

const scratchPrefix = ".scratch-"

// IsScratch reports whether a name is that of a scratch directory.
func IsScratch(name string) bool { return strings.HasPrefix(name, scratchPrefix) }

// A Writer changes files by way of scratch directories.
type Writer struct {
	// ScratchParent is the directory in which they are made.
	ScratchParent string
}

// A Scratch is a private directory in which to build something before renaming it into place.
type Scratch struct {
	// Dir is the open directory, which holds the lock.
	Dir *os.File
}

// NewScratch returns an empty scratch directory. The caller must discard it.
func (w Writer) NewScratch() (*Scratch, error) {
	for {
		path, err := os.MkdirTemp(w.ScratchParent, scratchPrefix)
		if err != nil {
			return nil, err
		}
		dir, err := flock.Dir(path, flock.Exclusive, time.Minute)
		if errors.Is(err, os.ErrNotExist) {
			continue // A sweep removed it before we had locked it.
		}
		if err != nil {
			return nil, err
		}
		return &Scratch{Dir: dir}, nil
	}
}

// Path returns the path of a file in the directory, or with no names that of the directory.
func (s *Scratch) Path(names ...string) string {
	return filepath.Join(s.Dir.Name(), filepath.Join(names...))
}

// Discard removes the directory, unless it has been renamed, and unlocks it.
func (s *Scratch) Discard() {
	_ = RemoveAll(s.Path()) // The next command sweeps up whatever remains.
	_ = s.Dir.Close()
}

// Replace makes path a file that only the user can read, with what write puts in it.
func (w Writer) Replace(path string, write func(*os.File) error) error {
	scratch, err := w.NewScratch()
	if err != nil {
		return err
	}
	defer scratch.Discard()
	err = WriteVia(scratch.Path("new"), path, write)
	if errors.Is(err, syscall.EXDEV) {
		// The path is on another file system, so the temporary file has to lie beside it.
		beside := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
		return WriteVia(beside, path, write)
	}
	return err
}

// WriteVia has write fill a file at tempPath, and then commits that to path.
func WriteVia(tempPath, path string, write func(*os.File) error) error {
	file, err := os.OpenFile(tempPath, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := write(file); err != nil {
		return err
	}
	return CommitFile(file, path)
}

// Commit renames a finished file or directory, so that both its content and its name outlast a power cut.
func Commit(from, to string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	return CommitFile(file, to)
}

// CommitFile is Commit for a file or directory that is open.
func CommitFile(file *os.File, to string) error {
	if err := file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// SyncDir makes the names in a directory outlast a power cut.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// Remove deletes a file or directory, all at once as far as other commands can tell. It calls cleanUp once no power
// cut can bring that back. If the command dies before cleanUp has returned, a scratch directory is left as a sign.
func (w Writer) Remove(path string, cleanUp func()) error {
	scratch, err := w.NewScratch()
	if err == nil {
		defer scratch.Discard()
		err = os.Rename(path, scratch.Path("old"))
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		err = RemoveAll(path) // The host's disk may be full, and removing things is how the user makes room.
	}
	if err != nil {
		return err
	}
	err = SyncDir(filepath.Dir(path))
	cleanUp()
	return err
}

// RemoveAll is os.RemoveAll, but it also removes directories that a guest has made unwritable. It follows no link.
func RemoveAll(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	// Errors are ignored here, because the second removal reports whatever is still in its way.
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = root.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(path)
}
