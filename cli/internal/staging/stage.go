package staging

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// A Stage is the changes under one directory. It is kept in a journal. Its paths are from Top, and may be in any encoding.
type Stage struct {
	Top []byte `json:"top"`
	// Name is that of the stage's directory in Top. That has the new files under new/, and the one that the Nth replaces as old/N.
	Name  string `json:"name"`
	Files []File `json:"files"`
	// Dirs are in order, so each comes before what is in it.
	Dirs []Dir `json:"dirs"`
	// Unlock makes read-only directories writable for the length of the move.
	Unlock bool `json:"unlock"`
}

// A File is one to add, replace or remove.
type File struct {
	Path []byte `json:"path"`
	// Old must be taken before the user's file is read, so that an edit made meanwhile is noticed when it is moved.
	Old *ID `json:"old"`
	// Staged is the new file's path under new/. It is empty for a removal.
	Staged []byte `json:"staged"`
	New    *ID    `json:"new"`
}

// A Dir is a directory to make or remove, or whose mode is to change. A mode is zero where there is no directory.
// One that is to be removed stays if it holds something.
type Dir struct {
	Path   []byte `json:"path"`
	Before uint32 `json:"before"`
	After  uint32 `json:"after"`
	// Implied is set for one that is only made to hold others. The user's umask decides its mode.
	Implied bool `json:"implied"`
}

// New names a stage, and does not make it yet.
func New(top string) *Stage {
	return &Stage{Top: []byte(top), Name: ".quoll-apply-" + rand.Text()[:10]}
}

func (s *Stage) place(name []byte) string { return filepath.Join(string(s.Top), string(name)) }

func (s *Stage) path(names ...string) string {
	return filepath.Join(string(s.Top), s.Name, filepath.Join(names...))
}

func (s *Stage) kept(number int) string { return s.path("old", strconv.Itoa(number)) }

// NewDir is where the new files are to be written.
func (s *Stage) NewDir() string { return s.path("new") }

// Create makes the stage's directory. A journal must name it first.
func (s *Stage) Create() error {
	for _, dir := range []string{s.path(), s.path("old"), s.path("new")} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	return os.WriteFile(s.path(".gitignore"), []byte("*\n"), 0o600)
}

// Remove deletes the stage's directory, with the old files if they have been moved.
func (s *Stage) Remove() error { return os.RemoveAll(s.path()) }

// Seal comes when the new files have been written, and before the journal is saved again.
// It gives each the attributes of the one that it replaces, flushes it, and adds the directories that the moves need.
func (s *Stage) Seal() error {
	var written []string
	for i, file := range s.Files {
		if !filepath.IsLocal(string(file.Path)) {
			return fmt.Errorf("%q is not in %s", file.Path, s.Top)
		} else if len(file.Staged) == 0 {
			continue
		}
		staged := s.path("new", string(file.Staged))
		if file.Old.IsRegular() && Identify(staged).IsRegular() {
			if err := s.checkUnchanged(file); err != nil {
				return err
			} else if err := carryAttributes(s.place(file.Path), staged); err != nil {
				return err
			}
		}
		id := Identify(staged)
		if id == nil {
			return fmt.Errorf("%s was not staged", file.Path)
		} else if id.IsRegular() {
			written = append(written, staged)
		}
		s.Files[i].New = id
	}
	s.addDirs()
	if err := s.checkWays(); err != nil {
		return err
	}
	return Flush(written)
}

// checkWays refuses a file or a link that stays where a directory is needed.
func (s *Stage) checkWays() error {
	removed := map[string]bool{}
	for _, file := range s.Files {
		removed[string(file.Path)] = file.New == nil
	}
	for _, dir := range s.Dirs {
		if dir.Implied && !removed[string(dir.Path)] && exists(s.place(dir.Path)) {
			return fmt.Errorf("%s is not a directory\nhint: name it too, or move it aside", s.place(dir.Path))
		}
	}
	return nil
}

// addDirs adds the directories above the changes that are missing or read-only, and the empty ones in a new file's place.
func (s *Stage) addDirs() {
	listed := map[string]bool{".": true}
	var changed []string
	for _, dir := range s.Dirs {
		listed[string(dir.Path)] = true
		changed = append(changed, string(dir.Path))
	}
	add := func(dir Dir) {
		if !listed[string(dir.Path)] {
			listed[string(dir.Path)] = true
			s.Dirs = append(s.Dirs, dir)
		}
	}
	needed := map[string]bool{}
	for _, file := range s.Files {
		changed = append(changed, string(file.Path))
		if file.New != nil && DirMode(s.place(file.Path)) != 0 {
			_ = fs.WalkDir(os.DirFS(string(s.Top)), string(file.Path), func(name string, _ fs.DirEntry, _ error) error { // What is left is in the way.
				if mode := DirMode(s.place([]byte(name))); mode != 0 {
					add(Dir{Path: []byte(name), Before: mode})
				}
				return nil
			})
		}
		if file.New != nil {
			addParents(needed, string(file.Path))
		}
	}
	for _, dir := range s.Dirs {
		if dir.After != 0 {
			addParents(needed, string(dir.Path))
		}
	}
	above := map[string]bool{}
	for _, name := range changed {
		addParents(above, name)
	}
	for name := range above {
		switch mode := DirMode(s.place([]byte(name))); {
		case mode == 0 && needed[name]:
			add(Dir{Path: []byte(name), After: unix.S_IFDIR | 0o777, Implied: true})
		case mode != 0 && mode&unix.S_IWUSR == 0 && s.Unlock:
			add(Dir{Path: []byte(name), Before: mode, After: mode})
		}
	}
	for i, dir := range s.Dirs {
		if dir.After == 0 && needed[string(dir.Path)] {
			s.Dirs[i].After = dir.Before
		}
	}
	slices.SortFunc(s.Dirs, func(a, b Dir) int { return bytes.Compare(a.Path, b.Path) })
}

func addParents(set map[string]bool, name string) {
	for dir := path.Dir(name); dir != "." && dir != "/" && !set[dir]; dir = path.Dir(dir) {
		set[dir] = true
	}
}

// RemoveEmptiedDirs does as git does: a directory goes with its last file, unless the user is in it. It comes before Seal.
func (s *Stage) RemoveEmptiedDirs() {
	above := map[string]bool{}
	for _, file := range s.Files {
		if len(file.Staged) == 0 {
			addParents(above, string(file.Path))
		}
	}
	here, _ := os.Stat(".") // Then the user is in none.
	for name := range above {
		place := s.place([]byte(name))
		if info, err := os.Lstat(place); err == nil && DirMode(place) != 0 && !os.SameFile(here, info) {
			s.Dirs = append(s.Dirs, Dir{Path: []byte(name), Before: DirMode(place)})
		}
	}
}

func (s *Stage) checkUnchanged(file File) error {
	now := Identify(s.place(file.Path))
	if !file.Old.equals(now) || file.Old.Changed != 0 && now.Changed != file.Old.Changed {
		return ChangedError{s.place(file.Path)}
	}
	return nil
}

// Explain adds the next step to the error of a full disk.
func Explain(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("%w\nhint: make room on that disk, and apply again", err)
	}
	return err
}
