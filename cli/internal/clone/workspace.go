package clone

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/store"
	"quoll/internal/git"
)

// A workspace is a scratch repository and the jailed git that works in it. That git can read the checkpoints' objects.
type workspace struct {
	git.Git
	program, dir, format string
	// trees remembers commits' trees.
	trees map[string]string
}

func (c *Clone) workspace() (*workspace, error) {
	if c.work == nil {
		if err := c.makeWorkspace(); err != nil {
			return nil, err
		}
	}
	if len(c.record.Shallow) == 0 {
		return c.work, nil
	}
	// A survey may have found more.
	return c.work, os.WriteFile(c.work.path("shallow"), []byte(strings.Join(c.record.Shallow, "\n")+"\n"), 0o600)
}

// findJailedGit prefers the system's git on Linux. The one in PATH may be a script, or have its libraries where the jail has none.
func (c *Clone) findJailedGit() (string, error) {
	const system = "/usr/bin/git"
	program, err := boot.FindGit(hosttool.Projects{c.record.Share.Host})
	if err == nil && program != system && runtime.GOOS == "linux" && checkVersion(git.Local(c.ctx, system, "/", []string{})) == nil {
		return system, nil
	}
	return program, err
}

func (c *Clone) makeWorkspace() error {
	program, err := c.findJailedGit()
	if err != nil {
		return err
	}
	dir, err := c.scratchDir("workspace")
	if err != nil {
		return err
	}
	dir, dirErr := filepath.EvalSymlinks(dir)
	objects, err := filepath.EvalSymlinks(c.path("objects"))
	if err := errors.Join(dirErr, err); err != nil {
		return err
	}
	w := &workspace{Git: c.Worker.Git(c.ctx, program, dir, objects), program: program, dir: dir, format: c.record.Format, trees: map[string]string{}}
	config := "[core]\n\trepositoryformatversion = 1\n\tbare = true\n[extensions]\n\tobjectformat = " + w.format + "\n"
	err = errors.Join(
		os.MkdirAll(w.path("objects/pack"), 0o700), os.MkdirAll(w.path("refs"), 0o700),
		os.WriteFile(w.path("HEAD"), []byte("ref: refs/heads/none\n"), 0o600), os.WriteFile(w.path("config"), []byte(config), 0o600),
	)
	if err == nil {
		c.work = w
	}
	return err
}

func (w *workspace) path(name string) string { return filepath.Join(w.dir, name) }

func (w *workspace) write(commit git.Commit) (string, error) {
	id, err := commit.Write(w.path("objects"))
	w.trees[id] = commit.Tree
	return id, err
}

// treeOf returns the empty tree for no commit.
func (w *workspace) treeOf(commit string) (_ string, err error) {
	if commit == "" {
		return git.EmptyTree(w.format), nil
	}
	if w.trees[commit] == "" {
		w.trees[commit], err = w.Line("rev-parse", "--verify", commit+"^{tree}")
	}
	return w.trees[commit], err
}

// take returns a tree with those of its differences from another that are chosen.
func (w *workspace) take(tree, from string, choose func(git.Change) bool) (string, error) {
	changes, err := w.Changes(tree, from)
	if err != nil {
		return "", err
	}
	edits := git.Entries{}
	for _, change := range changes {
		if choose(change) {
			edits[change.Path] = change.New
		}
	}
	if len(edits) == len(changes) {
		return from, nil
	}
	return w.Edit(tree, edits)
}

func (w *workspace) countCommits(tip, base string) (int, error) {
	if tip == "" || tip == base {
		return 0, nil
	}
	said, err := w.Pipe(git.Revisions([]string{tip}, []string{base}), "rev-list", "--count", "--stdin")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(said))
}

// countFiles counts a file that has only been renamed once, as a diff shows it.
func (w *workspace) countFiles(from, to string) (int, error) {
	if from == to {
		return 0, nil
	}
	names, err := w.Fields("diff-tree", "-r", "-z", "--name-only", "--find-renames=100%", from, to)
	return len(names), err
}

// isAncestor counts a commit as its own ancestor, and no commit as everyone's.
func (w *workspace) isAncestor(older, newer string) (bool, error) {
	if older == "" || newer == "" || older == newer {
		return older == "" || older == newer, nil
	}
	err := w.Run("merge-base", "--is-ancestor", older, newer)
	if git.SaidNo(err) {
		return false, nil
	}
	return err == nil, err
}

// log returns the commits that tip reaches and others do not, parents first.
func (w *workspace) log(tip string, not []string, options ...string) (commits []git.Commit, _ error) {
	if tip == "" || slices.Contains(not, tip) {
		return nil, nil
	}
	const format = "--format=%H%x00%T%x00%P%x00%an <%ae> %ad%x00%cn <%ce> %cd%x00%B"
	output, err := w.Pipe(git.Revisions([]string{tip}, not), append([]string{"log", "-z", "--topo-order", "--reverse", "--date=raw", format, "--stdin"}, options...)...)
	if err != nil {
		return nil, err
	}
	for f := range slices.Chunk(git.Split(output), 6) {
		if len(f) < 6 || !allIDs(append(strings.Fields(f[2]), f[0], f[1])) {
			return nil, errors.New("git log printed something other than commits")
		}
		commits = append(commits, git.Commit{ID: f[0], Tree: f[1], Parents: strings.Fields(f[2]), Author: f[3], Committer: f[4], Message: f[5]})
		w.trees[f[0]] = f[1]
	}
	return commits, nil
}

func allIDs(ids []string) bool {
	return !slices.ContainsFunc(ids, func(id string) bool { return !git.IsID(id) })
}

// packCommand returns the arguments that pack what git.Revisions lists.
func (c *Clone) packCommand(more ...string) []string {
	args := []string{"pack-objects", "--quiet", "--revs", "--non-empty", "--delta-base-offset"}
	if c.record.Partial {
		args = append(args, "--missing=allow-any")
	}
	return append(args, more...)
}

// packTo packs into a new directory of the workspace, and returns the files that it made. A pack comes before its index.
func (c *Clone) packTo(from, not []string, options ...string) ([]string, error) {
	w, err := c.workspace()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(w.dir, "out-")
	if err != nil {
		return nil, err
	}
	if _, err := w.Pipe(git.Revisions(from, not), c.packCommand(append(options, filepath.Base(dir)+"/pack")...)...); err != nil {
		return nil, err
	}
	files := filesIn(dir, "")
	slices.Reverse(files)
	return files, nil
}

// filesIn returns the paths of the files in a directory whose names have a suffix.
func filesIn(dir, suffix string) (files []string) {
	entries, _ := os.ReadDir(dir) // Then it has none.
	for _, entry := range entries {
		if entry.Type().IsRegular() && strings.HasSuffix(entry.Name(), suffix) {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files
}

// storeObjects moves what some ids reach from the workspace to the checkpoints. The rest of what a guest sent is thrown away.
func (c *Clone) storeObjects(ids []string) error {
	if c.work == nil {
		return nil
	}
	files, err := c.packTo(ids, c.latest.objects(), "--local", "--window=0")
	if err != nil {
		return err
	}
	return c.movePacks(files)
}

func (c *Clone) movePacks(files []string) error {
	for _, file := range files {
		// A pack of that name has the same objects. The one that is there may be all that holds a checkpoint.
		to := c.path("objects/pack", filepath.Base(file))
		if _, err := os.Stat(to); err == nil {
			continue
		}
		if err := store.Commit(file, to); err != nil {
			return err
		}
	}
	return nil
}

// keepPacks marks the packs of the first checkpoint, which are never repacked.
func (c *Clone) keepPacks() error {
	for _, pack := range filesIn(c.path("objects/pack"), ".pack") {
		if err := os.WriteFile(strings.TrimSuffix(pack, ".pack")+".keep", nil, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// The later packs are repacked when there are this many. They may be this large together.
const maxPacks, maxStoredBytes = 60, 32 << 30

func (c *Clone) laterPacks() (names []string, size int64) {
	for _, pack := range filesIn(c.path("objects/pack"), ".pack") {
		name := strings.TrimSuffix(pack, ".pack")
		if _, err := os.Stat(name + ".keep"); err != nil {
			names, size = append(names, name), size+store.Used(pack)
		}
	}
	return names, size
}

// makeRoom frees the objects of the checkpoints that have been dropped, and drops more if the rest is too large.
func (c *Clone) makeRoom() error {
	old, size := c.laterPacks()
	if len(old) < maxPacks && size < maxStoredBytes {
		return nil
	}
	if size >= maxStoredBytes {
		dropped := c.record.prune(0)
		if err := c.save(); err != nil {
			return err
		}
		c.removeCheckpoints(dropped)
	}
	entries := slices.Clone(c.record.Checkpoints)
	if c.record.Pending != nil {
		entries = append(entries, c.record.Pending.Entry)
	}
	needed := []string{c.record.Published.Commit, c.record.Published.Delivered}
	var first []string
	for i, entry := range entries {
		p, err := c.load(entry.Number)
		if err != nil {
			return err
		}
		if i == 0 {
			first = p.objects()
		}
		needed = append(needed, p.objects()...)
		slices.Sort(needed)
		needed = slices.Compact(needed)
	}
	files, err := c.packTo(needed, first)
	if err != nil {
		return err
	}
	if err := c.movePacks(files); err != nil {
		return err
	}
	for _, name := range old {
		if !slices.ContainsFunc(files, func(file string) bool { return filepath.Base(file) == filepath.Base(name)+".pack" }) {
			_ = os.Remove(name + ".idx") // If not, the next repack does.
			_ = os.Remove(name + ".pack")
		}
	}
	if _, size := c.laterPacks(); size >= maxStoredBytes {
		return fmt.Errorf("its checkpoints take over %s\nhint: apply its work, and make a new VM", config.Size(maxStoredBytes))
	}
	return nil
}
