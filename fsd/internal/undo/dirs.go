package undo

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
)

// This file has the parts of a plan that depend on more than one path.

func isAbsent(err error) bool { return tree.IsMissing(err) || errors.Is(err, unix.ESTALE) }

// removes reports whether the step takes away what is there, and not only changes it.
func (s step) removes() bool {
	wasDir, isDir := s.want.Was().Kind() == tree.Dir, s.now.Kind() == tree.Dir
	return s.problem == "" && s.now != history.Stamp{} && (s.want == nil || wasDir != isDir)
}

var errStays = errors.New("something in it stays")

// keepsAnything reports whether a directory has an entry that is not to be removed. Of a directory that is to be,
// it asks the same if deep is set.
func (p *planner) keepsAnything(dir string, removed map[string]bool, deep bool) bool {
	err := p.share.WithDirAt(strings.Split(dir, "/"), vfs.ToRead, func(d *vfs.Dir) error {
		return d.Each(func(e tree.Entry, stat *tree.Stat) error {
			name := dir + "/" + e.Name
			if !removed[name] || deep && stat.Kind() == tree.Dir && p.keepsAnything(name, removed, deep) {
				return errStays
			}
			return nil
		})
	})
	return err != nil
}

func removedBy(steps []step) map[string]bool {
	removed := map[string]bool{}
	for _, s := range steps {
		if s.removes() {
			removed[s.path] = true
		}
	}
	return removed
}

// spareRepositories drops the removals that could damage a git directory of which anything stays. The user's own later
// commits may rest on objects that the guest added, and an object that nothing uses does no harm.
func (p *planner) spareRepositories(steps []step) []step {
	removed := removedBy(steps)
	stays := map[string]bool{}
	isStayingGitDir := func(dir string) bool {
		if _, known := stays[dir]; !known {
			exists := func(name string) bool {
				return p.withEntry(path.Join(dir, name), func(tree.Entry, *tree.Stat) error { return nil }) == nil
			}
			const deep = true
			stays[dir] = exists("HEAD") && exists("objects") && (dir == "." || p.keepsAnything(dir, removed, deep))
		}
		return stays[dir]
	}
	return slices.DeleteFunc(steps, func(s step) bool {
		if s.want != nil || s.problem != "" {
			return false
		}
		names := strings.Split(s.path, "/")
		for i, name := range names {
			isEssential := i == len(names)-1 && (name == "HEAD" || name == "config" || name == "refs")
			if (isEssential || name == "objects" || name == "lfs") &&
				isStayingGitDir(path.Join(".", path.Join(names[:i]...))) {
				return true
			}
		}
		return false
	})
}

// checkDirs leaves each directory that cannot be emptied, and what would need a directory in the place of a file.
func (p *planner) checkDirs(steps []step) []step {
	removed := removedBy(steps)
	for i, s := range slices.Backward(steps) {
		const deep = false
		if s.removes() && s.now.Kind() == tree.Dir && p.keepsAnything(s.path, removed, deep) {
			steps[i].problem = reasonHoldsOthers
			delete(removed, s.path)
		}
	}
	for i, s := range steps {
		if s.problem == "" && s.want != nil && s.now == (history.Stamp{}) && p.isBlocked(s.path, removed) {
			steps[i].problem = reasonNoDirectory
		}
	}
	// What stays in such a directory has a line of its own, or is the user's.
	return slices.DeleteFunc(steps, func(s step) bool { return s.problem == reasonHoldsOthers && s.want == nil })
}

// isBlocked reports whether the nearest thing above a path is no directory, and stays.
func (p *planner) isBlocked(name string, removed map[string]bool) bool {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		var kind uint32
		err := p.withEntry(dir, func(_ tree.Entry, stat *tree.Stat) error {
			kind = stat.Kind()
			return nil
		})
		if err == nil {
			return kind != tree.Dir && !removed[dir]
		}
	}
	return false
}
