// Package hoststate takes a snapshot of the user's repository and its submodules: their refs, indexes and working
// trees, less the files that a guest is not to get. It changes nothing in the user's repository.
package hoststate

import (
	"fmt"
	"maps"
	"os"
	"path"
	"strings"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/filefilter"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/config"
	"quoll/internal/git"
)

// Snapshot is the state of the user's repository and its checked-out submodules at one moment.
// The store's workspace can read its objects. Each map is keyed by a repository's path.
type Snapshot struct {
	States       git.States
	Setups       map[string]hostrepo.Setup
	Repositories map[string]*hostrepo.Repository

	// Staged has the tree of each index as it really is, with the user's changes to hidden files.
	Staged map[string]string

	// Withheld and Hidden are the files that were left out, as in checkpoint.Record.
	Withheld, Hidden []string
}

// Take takes a snapshot, and imports its objects. It updates the record's Format, Shallow and Partial without
// saving it.
func Take(s *checkpoint.Store) (*Snapshot, error) {
	filter, err := filefilter.New(s.Record.Hide, s.Record.Include)
	if err != nil {
		return nil, err
	}
	snapshot := &Snapshot{
		Setups:       map[string]hostrepo.Setup{},
		Repositories: map[string]*hostrepo.Repository{},
		Staged:       map[string]string{},
	}
	for queue := []string{""}; len(queue) > 0; queue = queue[1:] {
		repo, err := s.OpenRepository(queue[0])
		if err != nil {
			return nil, err
		}
		r := reader{store: s, snapshot: snapshot, filter: filter, repo: repo}
		submodules, err := r.read()
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", repo.Top, err)
		}
		for _, name := range submodules {
			if !r.hides(name) {
				queue = append(queue, r.fromTop(name))
			}
		}
	}
	return snapshot, nil
}

// reader adds one repository to a snapshot.
type reader struct {
	store    *checkpoint.Store
	snapshot *Snapshot
	filter   filefilter.Filter
	repo     *hostrepo.Repository
}

// fromTop turns a path in the repository into one from the top of the share.
func (r reader) fromTop(name string) string { return path.Join(r.repo.Path, name) }

func (r reader) hides(name string) bool { return r.filter.Hides(r.fromTop(name)) }

// read adds the repository, and returns the paths of its submodules that are checked out.
func (r reader) read() (submodules []string, err error) {
	checkout, indexPath, err := r.store.ScratchCheckout(r.repo)
	if err != nil {
		return nil, err
	}
	record := &r.store.Record
	if r.repo.Path == "" {
		record.Format = r.repo.Format
	}
	state, hidden, err := r.readState(checkout, indexPath)
	if err != nil {
		return nil, err
	}
	r.snapshot.Staged[r.repo.Path] = state.Index
	submodules, err = checkout.Submodules(state.Index)
	if err != nil {
		return nil, err
	}
	state.LFS = r.lfsObjects(checkout, state.Work)

	setup, err := r.repo.Setup(hidden)
	if err != nil {
		return nil, err
	}
	r.snapshot.Setups[r.repo.Path] = setup
	for _, name := range hidden {
		r.snapshot.Hidden = append(r.snapshot.Hidden, r.fromTop(name))
	}
	record.Shallow = config.Union(record.Shallow, setup.Shallow...)
	record.Partial = record.Partial || r.repo.IsPartial()

	base, _ := r.store.Latest.Base.At(r.repo.Path)
	if err := r.store.Import(checkout, state.Objects(), base); err != nil {
		return nil, err
	}
	if len(hidden) > 0 {
		if err := r.revertHidden(&state); err != nil {
			return nil, err
		}
	}
	if err := r.restoreLeftOut(&state, base); err != nil {
		return nil, err
	}
	r.snapshot.States = append(r.snapshot.States, state)
	r.snapshot.Repositories[r.repo.Path] = r.repo
	return submodules, nil
}

// readState reads the refs, the index and the working tree. It also returns the tracked files that are hidden.
func (r reader) readState(checkout git.Checkout, indexPath string) (state git.State, hidden []string, err error) {
	state.Path = r.repo.Path
	state.Branch, state.Head, err = r.repo.ReadHead()
	if err != nil {
		return state, nil, err
	}
	state.Refs, err = r.repo.ReadRefs("refs/heads", "refs/tags", "refs/remotes")
	if err != nil {
		return state, nil, err
	}
	maps.DeleteFunc(state.Refs, func(name, _ string) bool {
		return strings.HasPrefix(name, hostrepo.BranchPrefix) && name != state.Branch
	})

	index, err := checkout.CopyIndex(indexPath)
	if err != nil {
		return state, nil, err
	}
	var hasConflicts bool
	state.Index, hasConflicts, err = checkout.IndexTree(index, state.Head)
	if err != nil {
		return state, nil, err
	}
	state.Busy = hasConflicts || r.repo.InProgress()

	hidden, err = r.hiddenFiles(index)
	if err != nil {
		return state, nil, err
	}
	untracked, err := r.chooseUntracked()
	if err != nil {
		return state, nil, err
	}
	state.Work, err = index.WorkTree(untracked)
	return state, hidden, err
}

// lfsObjects returns the Git LFS objects that a tree points to and the user has, in the form of git.State.LFS.
func (r reader) lfsObjects(checkout git.Checkout, tree string) map[string]string {
	if _, err := os.Stat(r.repo.LFSDir()); err != nil {
		return nil
	}
	// This fails if git-lfs is not installed. The pointers are then all that the user has too.
	listed, _ := checkout.Pipe("", "lfs", "ls-files", "--long", tree)
	objects := map[string]string{}
	for line := range strings.Lines(listed) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		if len(fields) < 3 {
			continue
		}
		oid, name := fields[0], fields[2]
		if git.IsID(oid) && !r.hides(name) && r.repo.HasLFSObject(oid) {
			objects[oid] = ""
		}
	}
	return objects
}
