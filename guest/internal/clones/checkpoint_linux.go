package clones

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"quoll/internal/git"
	schema "quoll/schemas/clone"
)

// markerName is a file in the git directory that tells the clone from a repository that has replaced it.
// It holds the sparse patterns that the host last sent.
const markerName = "quoll"

// checkpoint writes a manifest and the packs, or nothing if the clone is as the host has it.
func (c *clone) checkpoint(request schema.Checkpoint, output io.Writer) error {
	have := git.StatesOf(request.Have)
	base := git.StatesOf(request.Base)
	states, err := c.scan(have, base, request.Full)
	if err != nil || states.Equal(have) && !request.Always {
		return err
	}
	// After a power cut, the disk must not be older than the last checkpoint.
	if err := c.flush(); err != nil {
		return err
	}
	token, _ := os.ReadFile(filepath.Join(c.dir, tokenName)) // It is missing if no update has been made.
	manifest := schema.Manifest{Repositories: states.Messages(), Token: string(token)}
	message, err := schema.ManifestCodec.Marshal(manifest)
	if err != nil {
		return err
	}
	if _, err := output.Write(message); err != nil {
		return err
	}
	for _, state := range states {
		if err := c.pack(state, slices.Concat(have, base), output); err != nil {
			return fmt.Errorf("packing %s: %w", c.dirOf(state.Path), err)
		}
	}
	return nil
}

// dirOf returns where a repository of a checkpoint is. A linked worktree's path is absolute.
func (c *clone) dirOf(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return filepath.Join(c.path, name)
}

// scan describes the clone, the repositories inside it and its linked worktrees.
func (c *clone) scan(have, base git.States, full bool) (git.States, error) {
	if !exists(filepath.Join(c.path, ".git", markerName)) {
		return nil, errMissing
	}
	c.readEvents()
	c.watcher.hasEvents = false
	worktrees := c.worktrees()
	var states git.States
	queue := append([]string{""}, worktrees...)
	for len(queue) > 0 {
		name := queue[0]
		queue = queue[1:]
		inBase, isFromHost := base.At(name)
		t, err := c.track(name, inBase.Work, full)
		switch {
		case errors.Is(err, errNoRepository) && name != "":
			continue
		case errors.Is(err, errNoRepository):
			return nil, errMissing
		case err != nil:
			return nil, err
		}
		state := t.state
		state.Path = name
		state.Busy = t.conflicts || t.InProgress()
		switch {
		case isFromHost:
			had, _ := have.At(name)
			state.LFS, err = t.scanLFS(had.LFS)
			if err != nil {
				return nil, err
			}
			for _, inner := range t.innerRepos {
				if !slices.Contains(worktrees, filepath.Join(t.Top, inner)) {
					queue = append(queue, path.Join(name, inner))
				}
			}
		case path.IsAbs(name):
			// Its refs and stashes are the clone's own.
			state.Kind = git.Worktree
			state.Refs = nil
			state.Stashes = nil
		case t.Format == git.FormatOf(states[0].Work) && t.hasOwnWork():
			state = git.State{Path: name, Kind: git.Nested, Index: state.Work, Work: state.Work}
		default:
			continue
		}
		states = append(states, state)
	}
	return states, nil
}

var errNoRepository = errors.New("no repository is there")

// track returns a repository's tracker, brought up to date.
func (c *clone) track(name, base string, full bool) (*tracker, error) {
	t := c.trackers[name]
	if t == nil {
		dir := c.dirOf(name)
		checkout, err := git.Open(gitAt(dir), dir)
		if err != nil {
			return nil, errNoRepository
		}
		scratchIndex := filepath.Join(c.dir, "index")
		t = &tracker{Checkout: checkout, watcher: c.watcher, scratchIndex: scratchIndex, missedEvents: true}
		c.trackers[name] = t
	}
	if err := t.scan(base, full); err != nil {
		// The agent may have pruned the last snapshot, or removed a file just as it was read.
		t.missedEvents = true
		t.refsStamp = ""
		if err := t.scan(base, true); err != nil {
			delete(c.trackers, name)
			return nil, err
		}
	}
	return t, nil
}

// worktrees returns where the linked worktrees are.
func (c *clone) worktrees() (dirs []string) {
	admin := filepath.Join(c.path, ".git/worktrees")
	entries, _ := os.ReadDir(admin) // Most clones have none.
	for _, entry := range entries {
		text, _ := os.ReadFile(filepath.Join(admin, entry.Name(), "gitdir")) // Git takes it for removed, too.
		file := strings.TrimSuffix(string(text), "\n")
		if !filepath.IsAbs(file) {
			file = filepath.Join(admin, entry.Name(), file)
		}
		if filepath.Base(file) == ".git" && exists(file) {
			dirs = append(dirs, filepath.Dir(file))
		}
	}
	return dirs
}

// hasOwnWork reports whether a nested repository holds anything that its remotes lack. If git cannot tell, it does.
func (t *tracker) hasOwnWork() bool {
	if t.state.Head == "" {
		return t.state.Work != git.EmptyTree(t.Format)
	}
	tree, err := t.Line("rev-parse", "HEAD^{tree}")
	if err != nil || tree != t.state.Work {
		return true
	}
	unpushed, err := t.Line("rev-list", "--max-count=1", "HEAD", "--branches", "--not", "--remotes", "--tags")
	return err != nil || unpushed != ""
}

// scanLFS makes a blob of each Git LFS object that is new. Those that the host sent have an mtime of zero.
func (t *tracker) scanLFS(had map[string]string) (map[string]string, error) {
	objects := map[string]string{}
	const sha256Length = 64
	dir := filepath.Join(t.CommonDir, "lfs/objects")
	err := filepath.Walk(dir, func(file string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil || !info.Mode().IsRegular() || len(info.Name()) != sha256Length || !git.IsID(info.Name()) {
			return err
		}
		blob, known := had[info.Name()]
		if !known && info.ModTime().Unix() != 0 {
			blob, err = t.Line("hash-object", "-w", "--no-filters", file)
		}
		objects[info.Name()] = blob
		return err
	})
	return objects, err
}

// pack writes the objects of a state that the host lacks. It makes no deltas, which the host would refuse.
func (c *clone) pack(state git.State, known git.States, output io.Writer) error {
	g := gitAt(c.dirOf(state.Path))
	wanted, excluded, err := c.revisionsToPack(g, state, sharingObjects(known, state))
	if err != nil {
		return err
	}
	return g(git.Command{
		Args: []string{
			"pack-objects", "--quiet", "--stdout", "--revs", "--sparse", "--window=0", "--no-reuse-delta",
			"--no-use-bitmap-index", "--compression=1", "--missing=allow-any",
		},
		Stdin:  strings.NewReader(git.Revisions(wanted, excluded)),
		Stdout: output,
	})
}

// sharingObjects returns those of the states that are of the same repository as state. A worktree shares the clone's.
func sharingObjects(states git.States, state git.State) git.States {
	var found git.States
	for _, s := range states {
		if s.Path == state.Path || state.Kind == git.Worktree && s.Path == "" {
			found = append(found, s)
		}
	}
	return found
}

// revisionsToPack returns the objects to start from, and those whose history the host has already.
func (c *clone) revisionsToPack(g git.Git, state git.State, known git.States) (wanted, excluded []string, _ error) {
	hostHas := known.Objects()
	isKnown := func(id string) bool {
		_, found := slices.BinarySearch(hostHas, id)
		return found || id == ""
	}
	wanted = slices.DeleteFunc(state.Commits(), isKnown)
	if len(wanted) > 0 {
		for _, s := range known {
			excluded = append(excluded, s.Commits()...)
		}
	}
	excluded, err := g.Existing(excluded)
	if err != nil {
		return nil, nil, err
	}
	wanted = append(wanted, slices.DeleteFunc(slices.Collect(maps.Values(state.LFS)), isKnown)...)

	// Git walks only where a commit's tree differs from its parents'. So the snapshot gets the known ones as parents.
	objectsDir := filepath.Join(c.trackers[state.Path].CommonDir, "objects")
	parents, err := commitSnapshots(g, known, objectsDir)
	if err != nil {
		return nil, nil, err
	}
	excluded = append(excluded, parents...)
	if state.Head != "" {
		parents = append(parents, state.Head)
	}
	for _, tree := range slices.DeleteFunc([]string{state.Index, state.Work}, isKnown) {
		commit, err := git.WrapTree(tree, parents...).Write(objectsDir)
		if err != nil {
			return nil, nil, err
		}
		wanted = append(wanted, commit)
	}
	if isKnown(state.Head) {
		excluded = append(excluded, state.Head)
	}
	return wanted, excluded, nil
}

// commitSnapshots makes a commit of each state's working tree, if that has not been pruned.
func commitSnapshots(g git.Git, states git.States, objectsDir string) ([]string, error) {
	var trees []string
	for _, s := range states {
		trees = append(trees, s.Work)
	}
	trees, err := g.Existing(slices.Compact(trees))
	if err != nil {
		return nil, err
	}
	var commits []string
	for _, tree := range trees {
		commit, err := git.WrapTree(tree).Write(objectsDir)
		if err != nil {
			return nil, err
		}
		commits = append(commits, commit)
	}
	return commits, nil
}
