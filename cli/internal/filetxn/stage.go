package filetxn

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// Stage describes the changes under one directory, and is stored in a journal. Paths are relative to Top. They are
// bytes because they may be in any encoding, which a JSON string cannot hold.
//
// The order of use is: New, save the journal, Create, write the files to NewDir, Seal, save the journal again, Move,
// MoveBack if the apply fails, and Remove.
type Stage struct {
	Top []byte `json:"top"`

	// Name is that of the stage's own directory in Top. The new files are under new/ there, and the file that
	// Files[N] replaces is kept as old/N.
	Name  string `json:"name"`
	Files []File `json:"files"`

	// Dirs are sorted by Seal, so that each comes before what is in it.
	Dirs []Dir `json:"dirs"`

	// Unlock makes read-only directories writable for the length of the move.
	Unlock bool `json:"unlock"`
}

// File is a file to add, replace or remove.
type File struct {
	Path []byte `json:"path"`

	// Old must be taken before the user's file is read, so that an edit made meanwhile is noticed when it is moved.
	Old *FileID `json:"old"`

	// Staged is the new file's path under new/. It is empty for a removal.
	Staged []byte `json:"staged"`

	// New is set by Seal.
	New *FileID `json:"new"`
}

// Dir is a directory to make or remove, or whose mode is to change. A mode of zero means that there is no directory.
// One that is to be removed stays if it is not empty.
type Dir struct {
	Path   []byte `json:"path"`
	Before uint32 `json:"before"`
	After  uint32 `json:"after"`

	// Implied is set for a directory that is only made to hold others. The user's umask decides its mode.
	Implied bool `json:"implied"`
}

// New names a stage in top, and does not make it yet.
func New(top string) *Stage {
	return &Stage{Top: []byte(top), Name: ".quoll-apply-" + rand.Text()[:10]}
}

// target returns where a path is among the user's files.
func (s *Stage) target(name []byte) string { return filepath.Join(string(s.Top), string(name)) }

// path returns a path in the stage's own directory.
func (s *Stage) path(names ...string) string {
	return filepath.Join(string(s.Top), s.Name, filepath.Join(names...))
}

func (s *Stage) staged(file File) string { return s.path("new", string(file.Staged)) }

// backup returns where the file that Files[index] replaces is kept.
func (s *Stage) backup(index int) string { return s.path("old", strconv.Itoa(index)) }

// NewDir returns where the new files are to be written.
func (s *Stage) NewDir() string { return s.path("new") }

// Create makes the stage's directory. A journal must name it first, or a crash would leave it behind.
func (s *Stage) Create() error {
	for _, dir := range []string{s.path(), s.path("old"), s.path("new")} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	return os.WriteFile(s.path(".gitignore"), []byte("*\n"), 0o600)
}

// Remove deletes the stage's directory, with the old files if they have been moved there.
func (s *Stage) Remove() error { return os.RemoveAll(s.path()) }

// Seal completes a stage whose new files have been written. It gives each the attributes of the file that it
// replaces, adds the directories that the moves need, and flushes the files.
func (s *Stage) Seal() error {
	var written []string
	for i, file := range s.Files {
		if !filepath.IsLocal(string(file.Path)) {
			return fmt.Errorf("%q is not in %s", file.Path, s.Top)
		}
		if len(file.Staged) == 0 {
			continue
		}
		staged := s.staged(file)
		if file.Old.IsRegular() && Identify(staged).IsRegular() {
			if err := s.checkUnchanged(file); err != nil {
				return err
			}
			if err := copyAttributes(s.target(file.Path), staged); err != nil {
				return err
			}
		}
		id := Identify(staged)
		if id == nil {
			return fmt.Errorf("%s was not staged", file.Path)
		}
		if id.IsRegular() {
			written = append(written, staged)
		}
		s.Files[i].New = id
	}
	s.addDirs()
	if err := s.checkImpliedDirs(); err != nil {
		return err
	}
	return Flush(written)
}

func (s *Stage) checkUnchanged(file File) error {
	now := Identify(s.target(file.Path))
	if !file.Old.equals(now) || (file.Old.Changed != 0 && now.Changed != file.Old.Changed) {
		return ChangedError{Path: s.target(file.Path)}
	}
	return nil
}
