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
	wire "quoll/schemas/clone"
)

// markerName is a file in the git directory that tells the clone from a repository that has replaced it.
// It holds the sparse patterns that the host last sent.
const markerName = "quoll"

func (c *clone) checkpoint(request wire.Checkpoint, output io.Writer) error {
	have, base := git.StatesOf(request.Have), git.StatesOf(request.Base)
	states, err := c.scan(have, base, request.Full)
	if err != nil || states.Equal(have) && !request.Always {
		return err
	}
	// After a power cut, the disk must not be older than the last checkpoint.
	if err := c.flush(); err != nil {
		return err
	}
	token, _ := os.ReadFile(filepath.Join(c.dir, tokenName)) // Then no update has been made.
	manifest := wire.Manifest{Repositories: states.Messages(), Token: string(token)}
	message, err := wire.ManifestCodec.Marshal(manifest)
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
	c.drain()
	c.watcher.active = false
	worktrees := c.worktrees()
	var states git.States
	for queue := append([]string{""}, worktrees...); len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		inBase, wentIn := base.At(name)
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
		state.Path, state.Busy = name, t.conflicts || t.Busy()
		switch {
		case wentIn:
			had, _ := have.At(name)
			if state.LFS, err = t.scanLFS(had.LFS); err != nil {
				return nil, err
			}
			for _, inner := range t.inner {
				if !slices.Contains(worktrees, filepath.Join(t.Top, inner)) {
					queue = append(queue, path.Join(name, inner))
				}
			}
		case path.IsAbs(name):
			state.Kind, state.Refs, state.Stashes = git.Worktree, nil, nil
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

func (c *clone) track(name, base string, full bool) (*tracker, error) {
	t := c.trackers[name]
	if t == nil {
		dir := c.dirOf(name)
		checkout, err := git.Open(gitAt(dir), dir)
		if err != nil {
			return nil, errNoRepository
		}
		t = &tracker{Checkout: checkout, watcher: c.watcher, scratchIndex: filepath.Join(c.dir, "index"), lost: true}
		c.trackers[name] = t
	}
	if err := t.scan(base, full); err != nil {
		// The agent may have pruned the last snapshot, or removed a file just as it was read.
		t.lost, t.refsStamp = true, ""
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

// hasOwnWork reports whether a nested repository holds anything that its remotes lack.
func (t *tracker) hasOwnWork() bool {
	if t.state.Head == "" {
		return t.state.Work != git.EmptyTree(t.Format)
	}
	tree, treeErr := t.Line("rev-parse", "HEAD^{tree}")
	unpushed, err := t.Line("rev-list", "--max-count=1", "HEAD", "--branches", "--not", "--remotes", "--tags")
	return treeErr != nil || err != nil || tree != t.state.Work || unpushed != ""
}

// scanLFS makes a blob of each Git LFS object that is new. Those that the host sent have no time.
func (t *tracker) scanLFS(had map[string]string) (map[string]string, error) {
	objects := map[string]string{}
	err := filepath.Walk(filepath.Join(t.CommonDir, "lfs/objects"), func(file string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil || !info.Mode().IsRegular() || len(info.Name()) != 64 || !git.IsID(info.Name()) {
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
	family := state.Path
	if state.Kind == git.Worktree {
		family = ""
	}
	known = slices.DeleteFunc(slices.Clone(known), func(s git.State) bool { return s.Path != state.Path && s.Path != family })
	hostHas := known.Objects()
	isKnown := func(id string) bool {
		_, found := slices.BinarySearch(hostHas, id)
		return found || id == ""
	}
	wanted := slices.DeleteFunc(state.Commits(), isKnown)
	var stops, trees []string
	for _, s := range known {
		trees = append(trees, s.Work)
		if len(wanted) > 0 {
			stops = append(stops, s.Commits()...)
		}
	}
	stops, err := g.Existing(stops)
	if err != nil {
		return err
	}
	wanted = append(wanted, slices.DeleteFunc(slices.Collect(maps.Values(state.LFS)), isKnown)...)

	// Git walks only where a commit's tree differs from its parents'. So the snapshot gets the known ones as parents.
	if trees, err = g.Existing(slices.Compact(trees)); err != nil {
		return err
	}
	objects := filepath.Join(c.trackers[state.Path].CommonDir, "objects")
	var parents []string
	for _, tree := range trees {
		parent, err := git.Carrier(tree).Write(objects)
		if err != nil {
			return err
		}
		parents = append(parents, parent)
	}
	stops = append(stops, parents...)
	if state.Head != "" {
		parents = append(parents, state.Head)
	}
	for _, tree := range slices.DeleteFunc([]string{state.Index, state.Work}, isKnown) {
		carrier, err := git.Carrier(tree, parents...).Write(objects)
		if err != nil {
			return err
		}
		wanted = append(wanted, carrier)
	}
	if isKnown(state.Head) {
		stops = append(stops, state.Head)
	}
	return g(git.Command{
		Args:  []string{"pack-objects", "--quiet", "--stdout", "--revs", "--sparse", "--window=0", "--no-reuse-delta", "--no-use-bitmap-index", "--compression=1", "--missing=allow-any"},
		Stdin: strings.NewReader(git.Revisions(wanted, stops)), Stdout: output,
	})
}
