package clone

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/internal/git"
)

// The untracked files of one snapshot may be this many, and this large together.
const maxUntrackedFiles, maxUntrackedBytes = 200_000, 8 << 30

// branchPrefix starts the branches that hold VMs' work. They go into no clone.
const branchPrefix = "refs/heads/quoll/"

// A survey is a snapshot of the user's repository and its checked-out submodules. The workspace has its objects.
type survey struct {
	states       git.States
	setups       map[string]setup
	repositories map[string]*repository
	// staged has the tree of each index as it is, with what is hidden.
	staged map[string]string

	withheld, hidden []string
}

// survey takes the snapshot, once in an operation. It changes nothing in the user's repository.
func (c *Clone) survey() (*survey, error) {
	if c.surveyed != nil {
		return c.surveyed, nil
	}
	choose, err := newChooser(c.record.Hide, c.record.Include)
	if err != nil {
		return nil, err
	}
	s := &survey{setups: map[string]setup{}, repositories: map[string]*repository{}, staged: map[string]string{}}
	for queue := []string{""}; len(queue) > 0; queue = queue[1:] {
		r, err := openRepository(c.ctx, c.record.Share.Host, queue[0])
		if err != nil {
			return nil, err
		}
		submodules, err := c.surveyOne(s, r, choose)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", r.Top, err)
		}
		for _, name := range submodules {
			if inner := path.Join(r.path, name); !choose.hides(inner) {
				queue = append(queue, inner)
			}
		}
	}
	c.surveyed = s
	return s, nil
}

// hostObjects is where the user's git puts the objects that are not to stay in the user's repository.
func (c *Clone) hostObjects() (string, error) {
	packs, err := c.scratchDir("host/pack")
	return filepath.Dir(packs), err
}

func (c *Clone) surveyOne(s *survey, r *repository, choose chooser) (submodules []string, _ error) {
	objects, err := c.hostObjects()
	if err != nil {
		return nil, err
	}
	if r.path == "" {
		c.record.Format = r.Format
	}
	checkout, state := r.writingTo(objects), git.State{Path: r.path}
	if state.Branch, state.Head, err = r.ReadHead(); err != nil {
		return nil, err
	}
	if state.Refs, err = r.ReadRefs("refs/heads", "refs/tags", "refs/remotes"); err != nil {
		return nil, err
	}
	maps.DeleteFunc(state.Refs, func(name, _ string) bool { return strings.HasPrefix(name, branchPrefix) && name != state.Branch })
	g, err := checkout.CopyIndex(filepath.Join(c.scratch, "index"))
	if err != nil {
		return nil, err
	}
	if state.Index, state.Busy, err = checkout.IndexTree(g, state.Head); err != nil {
		return nil, err
	}
	state.Busy = state.Busy || r.Busy()
	s.staged[r.path] = state.Index

	hidden, err := hiddenFiles(g, r.path, choose)
	if err != nil {
		return nil, err
	}
	untracked, err := s.chooseUntracked(r, choose)
	if err != nil {
		return nil, err
	}
	if state.Work, err = g.WorkTree(untracked); err != nil {
		return nil, err
	}
	if submodules, err = checkout.Submodules(state.Index); err != nil {
		return nil, err
	}
	state.LFS = lfsObjects(r, checkout, state.Work, choose)
	if s.setups[r.path], err = r.setup(hidden); err != nil {
		return nil, err
	}
	for _, name := range hidden {
		s.hidden = append(s.hidden, path.Join(r.path, name))
	}
	c.record.Shallow = config.Union(c.record.Shallow, s.setups[r.path].Shallow...)
	c.record.Partial = c.record.Partial || r.isPartial()

	base, _ := c.latest.Base.At(r.path)
	if err := c.importObjects(checkout, state.Objects(), base); err != nil {
		return nil, err
	}
	if err := c.adjust(&state, r, hidden, base, choose); err != nil {
		return nil, err
	}
	s.states, s.repositories[r.path] = append(s.states, state), r
	return submodules, nil
}

func hiddenFiles(g git.Git, under string, choose chooser) ([]string, error) {
	if len(choose.hide) == 0 {
		return nil, nil
	}
	tracked, err := g.Fields("ls-files", "-z")
	return slices.DeleteFunc(tracked, func(name string) bool { return !choose.hides(path.Join(under, name)) }), err
}

// chooseUntracked returns the untracked files that go in, and notes those that are withheld.
func (s *survey) chooseUntracked(r *repository, choose chooser) (taken []string, _ error) {
	plain, _, err := r.Untracked()
	if err != nil {
		return nil, err
	}
	// Only an --include can reach inside an ignored directory, which may be huge.
	listIgnored := []string{"ls-files", "-z", "--others", "--ignored", "--exclude-standard"}
	ignored, err := r.Fields(append(listIgnored, "--directory")...)
	if err != nil {
		return nil, err
	}
	if len(choose.include) > 0 {
		all, err := r.Fields(listIgnored...)
		if err != nil {
			return nil, err
		}
		ignored = append(ignored, slices.DeleteFunc(all, func(name string) bool { return !choose.includes(path.Join(r.path, name)) })...)
		slices.Sort(ignored)
	}
	var size int64
	for i, name := range slices.Concat(plain, slices.Compact(ignored)) {
		whole := path.Join(r.path, name)
		switch {
		case strings.HasSuffix(name, "/"):
		case choose.withholds(whole):
			s.withheld = append(s.withheld, whole)
		case choose.takes(whole, i >= len(plain)):
			taken = append(taken, name)
			if info, err := os.Lstat(filepath.Join(r.Top, name)); err == nil {
				size += info.Size()
			}
		}
	}
	if len(taken) > maxUntrackedFiles || size > maxUntrackedBytes {
		return nil, fmt.Errorf("its %d untracked files take %s, and a clone takes up to %d files and %s\nhint: have git ignore some, or leave them out with --hide",
			len(taken), config.Size(size), maxUntrackedFiles, config.Size(maxUntrackedBytes))
	}
	return taken, nil
}

// lfsObjects returns the Git LFS objects that a tree points to and the user has.
func lfsObjects(r *repository, checkout git.Checkout, tree string, choose chooser) map[string]string {
	if _, err := os.Stat(filepath.Dir(filepath.Dir(filepath.Dir(r.lfsPath("0000"))))); err != nil {
		return nil
	}
	listed, _ := checkout.Pipe("", "lfs", "ls-files", "--long", tree) // Without git-lfs, the pointers are all that the user has too.
	objects := map[string]string{}
	for line := range strings.Lines(listed) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		if len(fields) < 3 || !git.IsID(fields[0]) || choose.hides(path.Join(r.path, fields[2])) {
			continue
		}
		if _, err := os.Stat(r.lfsPath(fields[0])); err == nil {
			objects[fields[0]] = ""
		}
	}
	return objects
}

// importObjects has the user's git pack what some ids reach and the base does not. A copied pack could hold a stashed key.
func (c *Clone) importObjects(from git.Checkout, ids []string, base git.State) error {
	known := base.Objects()
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		_, found := slices.BinarySearch(known, id)
		return found
	})
	if len(ids) == 0 {
		return nil
	}
	if base.Head != "" {
		known = append(known, base.Head+"^{tree}")
	}
	known, err := from.Existing(known)
	if err != nil {
		return err
	}
	// The first import is the whole history, so it goes straight to the checkpoints.
	packs := c.path("objects/pack")
	if len(c.record.Checkpoints) > 0 {
		w, err := c.workspace()
		if err != nil {
			return err
		}
		packs = w.path("objects/pack")
	}
	_, err = from.Pipe(git.Revisions(ids, known), c.packCommand("--window=0", filepath.Join(packs, "pack"))...)
	return err
}

// adjust takes the user's changes to hidden files out of a state. And it puts back the base's version of a file that
// is still there but no longer goes in, so that it does not look deleted.
func (c *Clone) adjust(state *git.State, r *repository, hidden []string, base git.State, choose chooser) error {
	if len(hidden) == 0 && (base.Work == "" || base.Work == state.Work) {
		return nil
	}
	w, err := c.workspace()
	if err != nil {
		return err
	}
	if len(hidden) > 0 {
		head, err := w.treeOf(state.Head)
		if err != nil {
			return err
		}
		for _, tree := range []*string{&state.Index, &state.Work} {
			*tree, err = w.take(*tree, head, func(change git.Change) bool { return choose.hides(path.Join(r.path, change.Path)) })
			if err != nil {
				return err
			}
		}
	}
	if base.Work == "" {
		return nil
	}
	wasIncluded, err := newChooser(nil, c.latest.Include)
	if err != nil {
		return err
	}
	state.Work, err = w.take(state.Work, base.Work, func(change git.Change) bool {
		name := path.Join(r.path, change.Path)
		return change.Old == (git.Entry{}) && r.HasFile(change.Path) && !choose.hides(name) && !wasIncluded.includes(name)
	})
	return err
}
