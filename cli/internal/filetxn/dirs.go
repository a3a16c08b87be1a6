package filetxn

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/internal/hint"
)

// RemoveEmptiedDirs has each directory go with its last file, as git does, unless it is the user's working directory.
// It must be called before Seal.
func (s *Stage) RemoveEmptiedDirs() {
	parents := map[string]bool{}
	for _, file := range s.Files {
		if len(file.Staged) == 0 {
			addParents(parents, string(file.Path))
		}
	}
	workingDir, _ := os.Stat(".") // If that fails, the user is in none of them.
	for name := range parents {
		target := s.target([]byte(name))
		info, err := os.Lstat(target)
		if err == nil && DirMode(target) != 0 && !os.SameFile(workingDir, info) {
			s.Dirs = append(s.Dirs, Dir{Path: []byte(name), Before: DirMode(target)})
		}
	}
}

// addDirs adds the directories above the changes that are missing or read-only, and those in a new file's place.
func (s *Stage) addDirs() {
	listed := map[string]bool{".": true}
	parents := map[string]bool{} // These are above some change.
	needed := map[string]bool{}  // These are above something that exists afterwards.
	for _, dir := range s.Dirs {
		listed[string(dir.Path)] = true
		addParents(parents, string(dir.Path))
		if dir.After != 0 {
			addParents(needed, string(dir.Path))
		}
	}
	add := func(dir Dir) {
		if !listed[string(dir.Path)] {
			listed[string(dir.Path)] = true
			s.Dirs = append(s.Dirs, dir)
		}
	}
	for _, file := range s.Files {
		addParents(parents, string(file.Path))
		if file.New == nil {
			continue
		}
		addParents(needed, string(file.Path))
		for _, dir := range s.dirsAt(file.Path) {
			add(dir)
		}
	}
	for name := range parents {
		mode := DirMode(s.target([]byte(name)))
		switch {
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

// dirsAt returns a removal for each directory at or under a path.
func (s *Stage) dirsAt(top []byte) []Dir {
	if DirMode(s.target(top)) == 0 {
		return nil
	}
	var dirs []Dir
	// A directory that the walk misses stays in the way, and the move then fails.
	_ = fs.WalkDir(os.DirFS(string(s.Top)), string(top), func(name string, _ fs.DirEntry, _ error) error {
		if mode := DirMode(s.target([]byte(name))); mode != 0 {
			dirs = append(dirs, Dir{Path: []byte(name), Before: mode})
		}
		return nil
	})
	return dirs
}

func addParents(set map[string]bool, name string) {
	for dir := path.Dir(name); dir != "." && dir != "/" && !set[dir]; dir = path.Dir(dir) {
		set[dir] = true
	}
}

// checkImpliedDirs refuses a file or a link that stays where a directory is needed.
func (s *Stage) checkImpliedDirs() error {
	removed := map[string]bool{}
	for _, file := range s.Files {
		removed[string(file.Path)] = file.New == nil
	}
	for _, dir := range s.Dirs {
		if dir.Implied && !removed[string(dir.Path)] && exists(s.target(dir.Path)) {
			return hint.Wrap(fmt.Errorf("%s is not a directory", s.target(dir.Path)), "name it too, or move it aside")
		}
	}
	return nil
}
