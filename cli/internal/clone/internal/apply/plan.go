// Package apply shows a clone's work as it would be applied, and applies it to the user's repository: its branch,
// its index and its working tree, whole or not at all.
//
// NewView plans the apply and describes it, CheckApplicable refuses conflicts and protected files that the user has
// not seen, and Stage prepares a transaction for filetxn.Commit. The paths and contents are a guest's. Merging and
// diffing run in the jail, and only signing and the final checkout run outside it.
package apply

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/clone/internal/hoststate"
	"quoll/cli/internal/clone/internal/merge"
	"quoll/cli/internal/clone/internal/publish"
	"quoll/cli/internal/clone/internal/workspace"
	"quoll/cli/internal/filetxn"
	"quoll/internal/git"
	"quoll/internal/policy/paths"
)

// Selection is some paths from the clone's top, each with all that is under it.
// A nil Selection is the whole of the work, with its commits.
type Selection []string

// Covers reports whether a path from the clone's top is selected.
func (s Selection) Covers(name string) bool {
	isAbove := func(top string) bool { return top == "." || strings.HasPrefix(name+"/", top+"/") }
	return s == nil || slices.ContainsFunc(s, isAbove)
}

// Conflict says why a path cannot be applied.
type Conflict struct{ Path, Reason string }

const reasonUnknownFile = "it would overwrite a file of yours that never went in"

// plan is what an apply would do. With any conflict, it does nothing.
type plan struct {
	steps     []*step
	conflicts []Conflict

	// hostBranch is the branch that the user is on.
	hostBranch string
	// hostIsDirty says that the user has uncommitted changes. It is only set if there are conflicts.
	hostIsDirty bool
}

// step is what an apply would do to one of the user's repositories.
type step struct {
	repo *hostrepo.Repository
	merge.Sides
	result merge.Result

	// stagedTree is the tree of the user's index when the plan was made.
	stagedTree string
	// changes are the differences between the user's working tree and what it becomes.
	changes []git.Change
	// writes are the changes that are to files, and that the disk does not have already.
	writes []git.Change
	// replaced identifies the file on the disk at each changed path.
	replaced map[string]*filetxn.FileID
}

// stepFor returns the step for the repository at a path, or nil.
func (p *plan) stepFor(repository string) *step {
	for _, st := range p.steps {
		if st.Base.Path == repository {
			return st
		}
	}
	return nil
}

// newPlan merges the agent's work with the user's repository as it is now. It changes nothing there.
func newPlan(s *checkpoint.Store, host *hoststate.Snapshot, work git.States, only Selection) (*plan, error) {
	w, err := s.Workspace()
	if err != nil {
		return nil, err
	}
	top := host.States[0]
	p := &plan{hostBranch: top.Branch}
	for _, base := range s.Latest.Base {
		state, exists := work.At(base.Path)
		if !exists || !checkpoint.HasWork(base, state) {
			continue
		}
		selected, err := narrow(w, base, state, only)
		if err != nil {
			return nil, err
		}
		repo := host.Repositories[base.Path]
		if repo == nil {
			p.conflicts = append(p.conflicts, Conflict{base.Path, "you no longer have this submodule checked out"})
			continue
		}
		hostState, _ := host.States.At(base.Path)
		st := &step{repo: repo, stagedTree: host.Staged[base.Path]}
		st.Sides = merge.Sides{
			Base:     base,
			Host:     hostState,
			Agent:    selected,
			Twin:     s.Latest.TwinOf(base),
			Identity: repo.Identity(),
			Message:  fmt.Sprintf("Merge branch '%s'", hostrepo.BranchName(publish.BranchRef(s.Name))),
		}
		conflicts, err := st.plan(s, w)
		if err != nil {
			return nil, err
		}
		for _, conflict := range conflicts {
			p.conflicts = append(p.conflicts, Conflict{path.Join(base.Path, conflict.Path), conflict.Reason})
		}
		p.steps = append(p.steps, st)
	}
	if len(p.conflicts) == 0 {
		return p, nil
	}
	committed, err := w.TreeOf(top.Head)
	if err != nil {
		return nil, err
	}
	p.hostIsDirty = committed != top.Work
	return p, nil
}

// narrow returns the agent's state with only the selected changes of its working tree, and none of its commits.
// With no selection, it returns the state as it is.
func narrow(w *workspace.Workspace, base, state git.State, only Selection) (git.State, error) {
	if only == nil {
		return state, nil
	}
	work, err := w.Pick(base.Work, state.Work, func(change git.Change) bool {
		return only.Covers(path.Join(base.Path, change.Path))
	})
	state.Head = base.Head
	state.Index = base.Index
	state.Work = work
	return state, err
}

// plan merges the step's sides and fills in the rest of the step. The conflicts' paths are in its repository.
func (st *step) plan(s *checkpoint.Store, w *workspace.Workspace) (conflicts []Conflict, err error) {
	st.result, err = merge.Merge(w, st.Sides)
	if err != nil {
		return nil, err
	}
	for _, name := range st.result.Conflicts {
		conflicts = append(conflicts, Conflict{name, "you have both changed it"})
	}
	switch {
	case len(conflicts) > 0:
		return conflicts, nil
	case st.movesHead() && st.Host.Busy:
		return []Conflict{{".", "you are in the middle of a merge or a rebase"}}, nil
	case st.movesHead() && st.Agent.Busy:
		return []Conflict{{".", "the agent is in the middle of a merge or a rebase"}}, nil
	}
	st.changes, err = w.Changes(st.Host.Work, st.result.Work)
	if err != nil {
		return nil, err
	}
	for _, change := range st.changes {
		// The jailed git has seen to this, but the files are moved outside any jail.
		if !isInWorkingTree(change.Path) {
			return nil, fmt.Errorf("the merge has a file named %q", change.Path)
		}
	}
	return st.checkDisk(s)
}

func (st *step) movesHead() bool { return st.result.Head != st.Host.Head }

func isInWorkingTree(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." || paths.Fold(part) == ".git" {
			return false
		}
	}
	return true
}

// checkDisk sets the step's writes. It returns a conflict for each file that would be overwritten though the
// snapshot does not have it as it is on the disk.
func (st *step) checkDisk(s *checkpoint.Store) ([]Conflict, error) {
	onDisk, err := st.readDisk(s)
	if err != nil {
		return nil, err
	}
	removed := map[string]bool{}
	for _, change := range st.changes {
		removed[change.Path] = change.Old.IsFile() && !change.New.IsFile()
	}
	var conflicts []Conflict
	for _, change := range st.changes {
		actual, exists := onDisk[change.Path]
		alreadyWritten := exists && actual == change.New
		alreadyAbsent := !exists && !change.New.IsFile()
		if alreadyWritten || alreadyAbsent {
			continue
		}
		obstacle := st.repo.BlockingParent(change.Path)
		var reason string
		switch {
		case exists && !change.Old.IsFile():
			reason = reasonUnknownFile
		case exists && actual != change.Old:
			reason = "it would overwrite changes of yours that never went in"
		case obstacle != "" && !removed[obstacle]:
			reason = "your " + obstacle + " is not a directory"
		case !exists && obstacle == "" && filesRemain(st.repo.Top, change.Path, removed):
			reason = "it would replace a directory that holds files of yours"
		default:
			st.writes = append(st.writes, change)
			continue
		}
		conflicts = append(conflicts, Conflict{change.Path, reason})
	}
	return conflicts, nil
}

// readDisk returns what the user's working tree has at the changed paths, and sets replaced.
// Each file is identified before it is read, so that an edit made meanwhile is noticed when it is moved.
func (st *step) readDisk(s *checkpoint.Store) (git.Entries, error) {
	st.replaced = map[string]*filetxn.FileID{}
	known := git.Entries{}
	var present []string
	for _, change := range st.changes {
		known[change.Path] = change.Old
		if st.repo.HasFile(change.Path) {
			st.replaced[change.Path] = filetxn.Identify(filepath.Join(st.repo.Top, change.Path))
			present = append(present, change.Path)
		}
	}
	checkout, indexPath, err := s.ScratchCheckout(st.repo)
	if err != nil {
		return nil, err
	}
	return checkout.Hash(indexPath, present, known)
}

// filesRemain reports whether anything but directories would be left at or under a path after some removals.
func filesRemain(top, name string, removed map[string]bool) bool {
	found := false
	// The walk cannot fail, since it passes over what it cannot read.
	_ = fs.WalkDir(os.DirFS(top), name, func(inner string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !removed[inner] {
			found = true
			return fs.SkipAll
		}
		return nil
	})
	return found
}
