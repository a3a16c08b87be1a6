// Package survey says what an agent has changed in a live share, by comparing the directory at two times.
// The guest may have written all of it, so nothing in it is run, and only a jailed git parses its repositories.
package survey

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/report"
)

// maxSurveyed bounds the time and the memory that a survey takes.
const maxSurveyed = 1_000_000

// A Survey is a folder at one time. Asking git in that folder instead would run what the guest has set up.
type Survey struct {
	folder string
	files  map[string]fileState
	// repositories are by the paths of their git directories.
	repositories map[string]refFiles
	// Incomplete says that the folder has too many files, so that only its first repositories are known.
	Incomplete bool
}

// A guest can set a file's modification time back, but not its change time.
type fileState struct {
	size, changed int64
	inode         uint64
	mode          fs.FileMode
}

// Take surveys a directory. It leaves out the paths that skip chooses, and all that is under them.
func Take(folder string, skip func(path []string) bool) Survey {
	s := Survey{folder: folder, files: map[string]fileState{}, repositories: map[string]refFiles{}}
	// Errors are passed over: what we cannot read, nor can the guest.
	_ = fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, _ error) error {
		if len(s.files) == maxSurveyed {
			s.Incomplete = true
			return fs.SkipAll
		}
		if entry == nil {
			return nil
		}
		skipped := name != "." && skip(strings.Split(name, "/"))
		if skipped && entry.IsDir() {
			return fs.SkipDir
		}
		var stat unix.Stat_t
		if !skipped && unix.Lstat(filepath.Join(folder, name), &stat) == nil {
			s.files[name] = stateOf(entry, &stat)
		}
		return nil
	})
	s.readRepositories()
	return s
}

func stateOf(entry fs.DirEntry, stat *unix.Stat_t) fileState {
	mode := entry.Type() | fs.FileMode(stat.Mode&0o7777)
	if entry.IsDir() {
		return fileState{mode: mode} // Its files say the rest.
	}
	return fileState{size: stat.Size, changed: stat.Ctim.Nano(), inode: stat.Ino, mode: mode}
}

// A change is a path that differs between two surveys.
type change struct {
	path          string
	verb          string
	before, after fileState
}

const (
	added    = "added"
	deleted  = "deleted"
	modified = "modified"
)

func (c change) isFolder() bool {
	return c.after.mode.IsDir() || c.verb == deleted && c.before.mode.IsDir()
}

func (c change) String() string {
	name := report.Escape(c.path)
	if c.isFolder() {
		name += "/"
	}
	if c.verb == modified && c.before.mode != c.after.mode && c.before.mode.Type() == c.after.mode.Type() {
		name += fmt.Sprintf(" (mode %o, was %o)", c.after.mode&0o7777, c.before.mode&0o7777)
	}
	return line(c.verb, name)
}

// line formats one change as the summary of a review does.
func line(verb, what string) string { return fmt.Sprintf("%-8s %s", verb, what) }

// changesSince leaves out a folder that has come or gone with files in it, since those name it.
func (s Survey) changesSince(before Survey) (changes []change) {
	all := maps.Clone(before.files)
	maps.Copy(all, s.files)
	named := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		old, had := before.files[name]
		now, has := s.files[name]
		c := change{path: name, verb: modified, before: old, after: now}
		switch {
		case !had:
			c.verb = added
		case !has:
			c.verb = deleted
		case now == old:
			continue
		}
		changes = append(changes, c)
		named[path.Dir(name)] = true
	}
	return slices.DeleteFunc(changes, func(c change) bool { return c.verb != modified && named[c.path] })
}

// Changes has a line for each difference between two surveys of a folder.
type Changes struct {
	// History is about branches, tags, stashes and the rest of what git keeps.
	History []string
	Files   []string
}

// Since compares two surveys. Where a repository cannot be read, the changes to its files are listed as any others.
func (s Survey) Since(before Survey, reader GitReader) (found Changes) {
	var changes []change
	if !s.Incomplete && !before.Incomplete {
		changes = s.changesSince(before)
	}
	byRepository := map[string][]change{}
	for _, c := range changes {
		dir := s.repositoryOf(c.path, before)
		byRepository[dir] = append(byRepository[dir], c)
	}
	rest := byRepository[""]
	for _, dir := range slices.Sorted(maps.Keys(s.repositories)) {
		old, existed := before.repositories[dir]
		if !existed {
			continue
		}
		r := repositoryChange{survey: s, dir: dir, before: old, after: s.repositories[dir], files: byRepository[dir]}
		history, others, err := r.describe(reader)
		if err != nil {
			history = []string{line("unknown", report.Escape(fmt.Sprintf("history of %s: %v", dir, err)))}
			others = r.files
		}
		found.History = append(found.History, history...)
		rest = append(rest, others...)
	}
	slices.SortFunc(rest, func(a, b change) int { return strings.Compare(a.path, b.path) })
	for _, dir := range slices.Sorted(maps.Keys(before.repositories)) {
		if _, exists := s.repositories[dir]; !exists && !s.Incomplete {
			found.History = append(found.History, line(deleted, "the repository "+report.Escape(dir)))
		}
	}
	for _, c := range rest {
		found.Files = append(found.Files, c.String())
	}
	return found
}

// repositoryOf returns the innermost git directory of both surveys that holds a path, or nothing.
func (s Survey) repositoryOf(name string, before Survey) string {
	for name != "." {
		name = path.Dir(name)
		_, exists := s.repositories[name]
		if _, existed := before.repositories[name]; exists && existed {
			return name
		}
	}
	return ""
}
