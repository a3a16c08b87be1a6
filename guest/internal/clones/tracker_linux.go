package clones

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"quoll/internal/git"
)

// baseRef keeps the base's tree from git's garbage collection.
const baseRef = "refs/quoll/base"

// A tracker keeps the state of one repository up to date, at a cost that follows what has changed.
type tracker struct {
	git.Checkout
	watcher *watcher
	// scratchIndex is a path that the tracker may use for an index of its own.
	scratchIndex string

	// dirty has the paths with events since the last scan. missedEvents says that others may have changed too.
	dirty        map[string]bool
	missedEvents bool

	// The rest is what the last scan found.
	state                 git.State
	refsStamp, indexStamp string
	conflicts             bool

	// requestedBase is the tree that the host last named as the base, and base is the one that baseRef holds.
	requestedBase, base string

	// innerRepos are the checked-out submodules and nested repositories.
	innerRepos []string
}

// stamp returns a text that changes when any file at or under the paths does.
func stamp(paths ...string) string {
	var text strings.Builder
	for _, top := range paths {
		_ = filepath.Walk(top, func(path string, info fs.FileInfo, err error) error { // What is absent has no line.
			if err == nil && !info.IsDir() {
				stat := info.Sys().(*syscall.Stat_t)
				fmt.Fprintln(&text, path, stat.Ino, stat.Size, stat.Ctim)
			}
			return nil
		})
	}
	return text.String()
}

// scan brings t.state up to date. An empty base leaves that as it is.
func (t *tracker) scan(base string, full bool) error {
	if err := t.scanRefs(); err != nil {
		return err
	}
	if base != "" && base != t.requestedBase {
		// The agent may have pruned a snapshot that has become the base. Then the one before serves.
		_ = t.Run("update-ref", baseRef, base)
		kept, err := t.Optional("rev-parse", "--quiet", "--verify", baseRef)
		if err != nil {
			return err
		}
		t.requestedBase = base
		t.base = kept
	}
	dirty := slices.Sorted(maps.Keys(t.dirty))
	missedEvents := t.missedEvents
	t.dirty = map[string]bool{}
	t.missedEvents = false
	if missedEvents {
		t.watcher.addGitDir(t.GitDir)
		if err := t.watcher.addTrees(t, []string{"."}); err != nil {
			return err
		}
		return t.scanAll()
	}
	if err := t.watchNew(dirty); err != nil {
		return err
	}
	if !full {
		done, err := t.scanChanged(dirty)
		if done || err != nil {
			return err
		}
	}
	return t.scanAll()
}

// refFiles are where a repository keeps the refs that a checkpoint has.
var refFiles = []string{"packed-refs", "refs/heads", "refs/tags", "refs/stash", "logs/refs/stash", "reftable"}

func (t *tracker) scanRefs() (err error) {
	files := []string{filepath.Join(t.GitDir, "HEAD")}
	for _, name := range refFiles {
		files = append(files, filepath.Join(t.CommonDir, name))
	}
	now := stamp(files...)
	if now == t.refsStamp {
		return nil
	}
	t.refsStamp = now
	t.state.Branch, t.state.Head, err = t.ReadHead()
	if err != nil {
		return err
	}
	t.state.Refs, err = t.ReadRefs("refs/heads", "refs/tags", "refs/stash")
	if err != nil {
		return err
	}
	t.state.Stashes = nil
	if t.state.Refs["refs/stash"] == "" {
		return nil
	}
	delete(t.state.Refs, "refs/stash")
	stashes, err := t.Line("rev-list", "--walk-reflogs", "refs/stash")
	t.state.Stashes = strings.Fields(stashes)
	return err
}

func (t *tracker) stampIndex() string {
	return stamp(filepath.Join(t.GitDir, "index"), filepath.Join(t.CommonDir, "info/exclude"))
}

// readIndex returns a Git on a copy of the index.
func (t *tracker) readIndex() (git.Git, error) {
	t.indexStamp = t.stampIndex()
	g, err := t.CopyIndex(t.scratchIndex)
	if err != nil {
		return nil, err
	}
	t.state.Index, t.conflicts, err = t.IndexTree(g, t.state.Head)
	return g, err
}

// scanAll looks at every file.
func (t *tracker) scanAll() error {
	g, err := t.readIndex()
	if err != nil {
		return err
	}
	files, nested, err := g.Untracked()
	if err != nil {
		return err
	}
	if t.base != "" {
		changes, err := t.Changes(t.state.Index, t.base)
		if err != nil {
			return err
		}
		for _, change := range changes {
			if change.Old == (git.Entry{}) && change.New.IsFile() && t.HasFile(change.Path) {
				files = append(files, change.Path)
			}
		}
	}
	t.state.Work, err = g.WorkTree(files)
	if err != nil {
		return err
	}
	submodules, err := t.Submodules(t.state.Index)
	if err != nil {
		return err
	}
	t.innerRepos = slices.Concat(submodules, nested)

	// The walk skipped ignored directories, in which files may be tracked all the same.
	dirs, err := t.Fields("ls-tree", "-r", "-d", "-z", "--name-only", t.state.Work)
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		if !slices.Contains(t.innerRepos, dir) {
			t.watcher.add(t, dir)
		}
	}
	return nil
}

// watchNew watches those of the paths that are directories.
func (t *tracker) watchNew(dirty []string) error {
	var dirs []string
	for _, name := range dirty {
		info, err := os.Lstat(filepath.Join(t.Top, name))
		if err == nil && info.IsDir() && t.BlockingParent(name) == "" {
			dirs = append(dirs, name)
		}
	}
	return t.watcher.addTrees(t, dirs)
}

// scanChanged looks only at some paths and at what has been staged since, and reports whether that was enough.
func (t *tracker) scanChanged(dirty []string) (done bool, _ error) {
	if t.indexStamp != t.stampIndex() {
		before := t.state.Index
		if _, err := t.readIndex(); err != nil {
			return false, err
		}
		staged, err := t.Changes(before, t.state.Index)
		if err != nil {
			return false, err
		}
		for _, change := range staged {
			dirty = append(dirty, change.Path)
		}
	}
	if len(dirty) == 0 {
		return true, nil
	}
	if t.conflicts || len(dirty) > maxDirty {
		return false, nil
	}
	now, done, err := t.hashUnder(dirty)
	if !done || err != nil {
		return false, err
	}
	before, err := t.List(t.state.Work, dirty...)
	if err != nil {
		return false, err
	}
	edits := git.Entries{}
	for name, entry := range before {
		if entry.Mode == git.ModeSubmodule {
			return false, nil
		}
		if now[name] == (git.Entry{}) {
			edits[name] = git.Entry{}
		}
	}
	for name, entry := range now {
		if before[name] != entry {
			edits[name] = entry
		}
	}
	t.watcher.addParents(t, now.Paths())
	t.state.Work, err = t.Edit(t.state.Work, edits)
	return true, err
}

// hashUnder returns the snapshot's entries at or under some paths, unless they involve another repository or a
// sparse checkout.
func (t *tracker) hashUnder(paths []string) (_ git.Entries, done bool, _ error) {
	for _, inner := range t.innerRepos {
		if slices.ContainsFunc(paths, func(name string) bool { return strings.HasPrefix(inner+"/", name+"/") }) {
			return nil, false, nil
		}
	}
	known, err := t.List(t.state.Index, paths...)
	if err != nil {
		return nil, false, err
	}
	sparse := exists(filepath.Join(t.GitDir, "info/sparse-checkout"))
	var files []string
	for name, entry := range known {
		if t.HasFile(name) {
			files = append(files, name)
		} else if sparse || entry.Mode == git.ModeSubmodule {
			return nil, false, nil
		}
	}
	if t.base != "" && t.base != t.state.Index {
		inBase, err := t.List(t.base, paths...)
		if err != nil {
			return nil, false, err
		}
		files = append(files, slices.DeleteFunc(inBase.Paths(), func(name string) bool { return !t.HasFile(name) })...)
	}
	empty, err := t.EmptyIndex(t.scratchIndex)
	if err != nil {
		return nil, false, err
	}
	others, nested, err := empty.Untracked(paths...)
	if err != nil || len(nested) > 0 {
		return nil, false, err
	}
	files = append(files, slices.DeleteFunc(others, func(name string) bool { return !t.HasFile(name) })...)
	slices.Sort(files)
	entries, err := t.Hash(t.scratchIndex, slices.Compact(files), known)
	return entries, true, err
}
