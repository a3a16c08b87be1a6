// Package publish puts a clone's work in the user's repository, as the branch quoll/NAME and refs under
// refs/quoll/NAME. It changes no other ref and no file in the working tree.
//
// The work is a guest's. Its objects are written anew by the jailed git, and no name that it chose is used as it is.
package publish

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/clone/internal/hoststate"
	"quoll/cli/internal/clone/internal/merge"
	"quoll/cli/internal/clone/internal/workspace"
	"quoll/internal/git"
)

// Latest brings the user's repository up to the latest checkpoint.
func Latest(s *checkpoint.Store) error {
	number := s.Record.Last().Number
	if s.Record.Published.Number == number && !branchIsMissing(s) {
		return nil
	}
	published := checkpoint.Published{Number: number}
	for _, base := range s.Latest.Base {
		state, exists := s.Latest.States.At(base.Path)
		if !exists {
			continue
		}
		if err := publishRepository(s, base, state, &published); err != nil {
			dir := filepath.Join(s.Record.Share.Host, base.Path)
			return fmt.Errorf("cannot put the work of %s in %s: %w", s.Name, dir, err)
		}
	}
	if err := s.StoreObjects([]string{published.Commit, published.Delivered}); err != nil {
		return err
	}
	old := s.Record.Published
	published.Kept = old.Kept && old.Commit == published.Commit && len(published.LeftOut) == 0
	s.Record.Published = published
	return s.Save()
}

// branchIsMissing reports whether the user has deleted the branch of work that still waits.
func branchIsMissing(s *checkpoint.Store) bool {
	if !s.Record.Status().HasWaitingWork() || s.Record.Published.Branch == "" {
		return false
	}
	repo, err := s.OpenRepository("")
	if err != nil {
		return false
	}
	id, err := repo.Resolve("refs/heads/" + s.Record.Published.Branch)
	return err == nil && id == ""
}

// publishRepository publishes one repository's work, and adds what it has done to published.
func publishRepository(s *checkpoint.Store, base, state git.State, published *checkpoint.Published) error {
	refs, err := otherWork(s, base, state)
	if err != nil {
		return err
	}
	branch := BranchRef(s.Name)
	isTop := base.Path == ""
	hasWork := checkpoint.HasWork(base, state)
	needsBranch := hasWork || hasWritten(s, base.Path, branch) || (isTop && s.Record.ForAgent)
	if !needsBranch && len(refs) == 0 {
		return nil
	}
	repo, err := s.OpenRepository(base.Path)
	if err != nil {
		return err
	}
	tip := cmp.Or(s.Latest.TwinOf(base), base.Head)
	if hasWork {
		tip, err = branchTip(s, repo, base, state, published)
		if err != nil {
			return err
		}
	}
	if tip != "" {
		refs[branch] = tip
	}
	if err := Export(s, repo.Checkout, slices.Collect(maps.Values(refs)), base.Commits()); err != nil {
		return err
	}
	if err := ExportLFS(s, repo, state); err != nil {
		return err
	}
	for _, wanted := range slices.Sorted(maps.Keys(refs)) {
		ref, err := SetRef(s, repo, wanted, refs[wanted])
		if err != nil {
			return err
		}
		short := strings.TrimPrefix(strings.TrimPrefix(ref, "refs/"), "heads/")
		switch {
		case isTop && wanted == branch:
			published.Branch = short
			published.Commit = tip
		case isTop:
			published.Others = append(published.Others, short)
		case hasWork || wanted != branch:
			published.Others = append(published.Others, short+" in "+base.Path)
		}
	}
	return nil
}

// branchTip returns the agent's head, with one more commit for what it has not committed. The commits hold none of
// the user's uncommitted changes. It sets published's LeftOut and Delivered.
func branchTip(
	s *checkpoint.Store, repo *hostrepo.Repository, base, state git.State, published *checkpoint.Published,
) (string, error) {
	w, err := s.Workspace()
	if err != nil || s.Record.InReview {
		return state.Head, err
	}
	userChanges, err := merge.FindUserChanges(w, base)
	if err != nil {
		return "", err
	}
	twin := s.Latest.TwinOf(base)
	head, err := merge.Reparent(w, state.Head, base.Head, twin)
	if err != nil {
		return "", err
	}
	head, err = userChanges.StripCommits(head, append(base.Commits(), twin))
	if err != nil {
		return "", err
	}
	tree, leftOut, err := userChanges.StripUncommitted(state)
	if err != nil {
		return "", err
	}
	tree, err = userChanges.StripTree(tree)
	if err != nil {
		return "", err
	}
	for _, name := range leftOut {
		published.LeftOut = append(published.LeftOut, path.Join(base.Path, name))
	}
	if base.Path == "" {
		isLeftOut := func(change git.Change) bool { return slices.Contains(leftOut, change.Path) }
		published.Delivered, err = w.Pick(state.Work, base.Work, isLeftOut)
		if err != nil {
			return "", err
		}
	}
	return commitUncommitted(s, w, head, tree, repo.Identity())
}

// commitUncommitted returns a commit on head that has tree, or head itself if that has it.
// The commit has the time of the latest checkpoint, so making it again gives the same id.
func commitUncommitted(s *checkpoint.Store, w *workspace.Workspace, head, tree, identity string) (string, error) {
	committed, err := w.TreeOf(head)
	if err != nil || committed == tree {
		return head, err
	}
	message := "Uncommitted work of " + s.Name
	return w.WriteCommit(workspace.NewCommit(tree, []string{head}, identity, message, s.Record.Last().Time))
}

// quollIdentity is the author of the commits that hold the files of a guest's worktrees and nested repositories.
const quollIdentity = "Quoll <quoll@quoll.invalid>"

// otherWork returns the agent's commits that are not at its HEAD, by the refs that they are to have.
func otherWork(s *checkpoint.Store, base, state git.State) (map[string]string, error) {
	set := refSet{vm: s.Name, refs: map[string]string{}, takenInLowerCase: map[string]bool{}}
	known := append(base.Commits(), state.Head)
	for _, name := range slices.Sorted(maps.Keys(state.Refs)) {
		kind, short, _ := strings.Cut(strings.TrimPrefix(name, "refs/"), "/")
		id := state.Refs[name]
		if id != base.Refs[name] && (kind == "tags" || !slices.Contains(known, id)) {
			set.add(kind, short, id)
		}
	}
	for _, id := range state.Stashes {
		set.add("stash", id[:8], id)
	}
	if base.Path != "" {
		return set.refs, nil
	}

	known = append(known, state.Commits()...)
	for _, other := range s.Latest.States {
		if !other.MadeByGuest() {
			continue
		}
		w, err := s.Workspace()
		if err != nil {
			return nil, err
		}
		tip, err := commitUncommitted(s, w, other.Head, other.Work, quollIdentity)
		if err != nil {
			return nil, err
		}
		if tip == "" || slices.Contains(known, tip) {
			continue
		}
		if other.Kind == git.Worktree {
			set.add("worktrees", path.Base(other.Path), tip)
		} else {
			set.add("repositories", other.Path, tip)
		}
	}
	return set.refs, nil
}

// DetectMerge advances the base if the user has merged the published branch by hand.
func DetectMerge(s *checkpoint.Store, host *hoststate.Snapshot) error {
	published, base := s.Record.Published, s.Latest.Base[0]
	if published.Delivered == "" || host.States[0].Head == base.Head {
		return nil
	}
	merged, err := s.Load(published.Number)
	if err != nil {
		return err
	}
	if !merged.Base[0].Equal(base) || published.Commit == base.Head {
		return nil
	}
	repo := host.Repositories[""]
	if !repo.Reaches("HEAD", published.Commit) || repo.Reaches(base.Head, published.Commit) {
		return nil
	}

	w, err := s.Workspace()
	if err != nil {
		return err
	}
	work := merged.States[0]
	twin, err := merge.Reparent(w, work.Head, base.Head, s.Latest.Twin)
	if err != nil {
		return err
	}
	// The branch may have other commits than the agent's, if the user's own changes were taken out of them.
	if twin == work.Head || !repo.Reaches("HEAD", twin) {
		twin = ""
	}
	next := s.Latest
	next.Twin = twin
	next.Base = slices.Clone(next.Base)
	next.Base[0].Head = work.Head
	next.Base[0].Index = work.Index
	next.Base[0].Work = published.Delivered
	return s.Add(next, "merged by hand")
}
