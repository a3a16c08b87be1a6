package clone

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/guest"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/clone/internal/hoststate"
	"quoll/cli/internal/clone/internal/merge"
	"quoll/cli/internal/clone/internal/workspace"
	"quoll/cli/internal/refusal"
	"quoll/cli/internal/report"
	"quoll/internal/git"
	wire "quoll/schemas/clone"
)

// syncAttempts is how often a sync starts before it gives up on a guest that keeps changing the clone.
const syncAttempts = 3

// Sync brings the user's newer commits and edits into the running guest's clone, and reports whether there were any.
// With switchBranch, the clone moves to the branch that the user is on.
func (c *Clone) Sync(switchBranch bool) (changed bool, err error) {
	s := c.checkpoints
	if s.Record.Pending != nil {
		if err := c.Checkpoint(false); err != nil {
			return false, err
		}
	}
	host, err := c.hostSnapshotForMerge()
	if err != nil {
		return false, err
	}
	if err := c.recordLeftOut(host); err != nil {
		return false, err
	}
	followed, current := s.Latest.Base[0].Branch, host.States[0].Branch
	if followed != current && !switchBranch {
		reason := fmt.Sprintf("you are on %s, and the clone follows %s",
			hostrepo.BranchName(current), hostrepo.BranchName(followed))
		advice := fmt.Sprintf("switch back, or take the clone along with `quoll sync --switch %s`", c.Name)
		return false, refusal.New(reason, advice)
	}
	if s.Record.Partial && len(host.Hidden) == 0 {
		keepSparsePatterns(host.Setups, s.Latest.Setups)
	}
	if host.States.Equal(s.Latest.Base) && maps.EqualFunc(host.Setups, s.Latest.Setups, sameForSync) {
		return false, nil
	}
	for range syncAttempts {
		if err := c.Checkpoint(false); err != nil {
			return false, err
		}
		changed, err = c.syncOnce(host, switchBranch)
		if !errors.Is(err, guest.ErrStale) {
			return changed, err
		}
	}
	const reason = "the agent is changing the clone, or git has left an index.lock there"
	return false, refusal.New(reason, "try again when it pauses")
}

// recordLeftOut saves the lists of the files that a snapshot has left out, if they have changed.
func (c *Clone) recordLeftOut(host *hoststate.Snapshot) error {
	record := &c.checkpoints.Record
	if slices.Equal(host.Withheld, record.Withheld) && slices.Equal(host.Hidden, record.Hidden) {
		return nil
	}
	record.Withheld = host.Withheld
	record.Hidden = host.Hidden
	return c.checkpoints.Save()
}

// keepSparsePatterns is for a partial clone, whose guest lacks the files outside the patterns that it started with.
func keepSparsePatterns(setups, old map[string]hostrepo.Setup) {
	for name, setup := range setups {
		if before, wentIn := old[name]; wentIn {
			setup.Sparse = before.Sparse
			setups[name] = setup
		}
	}
}

// sameForSync compares the parts of a setup that a sync updates in a repository that the guest already has.
func sameForSync(a, b hostrepo.Setup) bool {
	return a.Exclude == b.Exclude && a.Sparse == b.Sparse && slices.Equal(a.Shallow, b.Shallow)
}

// syncOnce merges the snapshot into the latest checkpoint, and delivers the result.
func (c *Clone) syncOnce(host *hoststate.Snapshot, switchBranch bool) (changed bool, err error) {
	latest := c.checkpoints.Latest
	next := checkpoint.Checkpoint{
		States:  slices.Clone(latest.States),
		Base:    slices.Clone(host.States),
		Setups:  host.Setups,
		Include: c.checkpoints.Record.Include,
	}
	var conflicts []string
	for _, hostState := range host.States {
		atSamePath := func(state git.State) bool { return state.Path == hostState.Path }
		base, wentIn := latest.Base.At(hostState.Path)
		i := slices.IndexFunc(next.States, atSamePath)
		inGuest := i >= 0
		switch {
		case !wentIn && !inGuest:
			next.States = append(next.States, asInGuest(hostState))
		case !wentIn && inGuest:
			// The agent has checked that submodule out by itself, and it stays the agent's own.
			next.Base = slices.DeleteFunc(next.Base, atSamePath)
		case wentIn && inGuest:
			state, names, err := c.syncRepository(merge.Sides{
				Base:      base,
				Host:      hostState,
				Agent:     next.States[i],
				Twin:      latest.TwinOf(base),
				Identity:  host.Repositories[base.Path].Identity(),
				Message:   "Merge " + hostrepo.BranchName(hostState.Branch) + " from the host",
				IntoAgent: true,
			}, switchBranch)
			if err != nil {
				return false, err
			}
			next.States[i] = state
			for _, name := range names {
				conflicts = append(conflicts, path.Join(base.Path, name))
			}
		}
	}
	if len(conflicts) > 0 {
		advice := fmt.Sprintf("`quoll apply %s` says how to merge them here", c.Name)
		return false, refusal.New("your changes and the agent's conflict in "+report.Names(conflicts), advice)
	}
	// A submodule that the user no longer has checked out keeps its base, and with it the agent's work.
	for _, base := range latest.Base {
		if _, stays := next.Base.At(base.Path); !stays {
			next.Base = append(next.Base, base)
			next.Setups[base.Path] = latest.Setups[base.Path]
		}
	}
	changed = !next.States.Equal(latest.States)
	return changed, guest.Deliver(c.checkpoints, next, wire.Mode_merge, "sync")
}

// syncRepository returns what the agent's state becomes, or the paths in conflict.
func (c *Clone) syncRepository(s merge.Sides, switchBranch bool) (git.State, []string, error) {
	state := s.Agent
	w, err := c.checkpoints.Workspace()
	if err != nil {
		return state, nil, err
	}
	if checkpoint.HasWork(s.Base, s.Host) {
		if err := c.checkAgentCanMerge(w, s); err != nil {
			return state, nil, err
		}
	}
	result, err := merge.Merge(w, s)
	if err != nil || len(result.Conflicts) > 0 {
		return state, result.Conflicts, err
	}
	state.Head = result.Head
	state.Index = result.Index
	state.Work = result.Work
	state.Refs = followRefs(s)
	state.LFS = map[string]string{}
	maps.Copy(state.LFS, s.Host.LFS)
	maps.Copy(state.LFS, s.Agent.LFS)

	// A submodule follows the user's branch, unless the agent has switched it.
	followsBranch := switchBranch || (s.Base.Path != "" && s.Agent.Branch == s.Base.Branch)
	if followsBranch && s.Host.Branch != state.Branch {
		if own := s.Agent.Refs[s.Host.Branch]; own != "" && own != s.Base.Refs[s.Host.Branch] {
			reason := "the agent has commits of its own on " + hostrepo.BranchName(s.Host.Branch)
			return state, nil, refusal.New(reason, "have it switch there, and sync again")
		}
		state.Branch = s.Host.Branch
	}
	if state.Branch != "" && state.Head != "" {
		state.Refs[state.Branch] = state.Head
	}
	return state, nil, nil
}

// checkAgentCanMerge refuses to bring changes into an unfinished merge, or into a branch that lacks the base.
func (c *Clone) checkAgentCanMerge(w *workspace.Workspace, s merge.Sides) error {
	if s.Agent.Busy {
		advice := "let it finish, or go back with `quoll undo " + c.Name + "`"
		return refusal.New("the agent is in the middle of a merge or a rebase", advice)
	}
	if s.Agent.Branch == s.Base.Branch || s.Base.Path != "" {
		return nil
	}
	hasBase, err := w.IsAncestor(s.Base.Head, s.Agent.Head)
	if err != nil || hasBase {
		return err
	}
	reason := "the agent has left your branch for " + hostrepo.BranchName(s.Agent.Branch)
	return refusal.New(reason, "have it switch back, and sync again")
}

// followRefs returns the agent's refs, in which those that it has not moved follow the user's.
func followRefs(s merge.Sides) map[string]string {
	hostRefs := s.Host.WithoutRemotes().Refs
	refs := map[string]string{}
	maps.Copy(refs, s.Agent.Refs)
	for name, id := range s.Base.Refs {
		if hostRefs[name] == "" && refs[name] == id && name != s.Agent.Branch {
			delete(refs, name)
		}
	}
	// A ref cannot be the directory of another, so one of the user's that clashes with the agent's stays out.
	isDirectory := map[string]bool{}
	for name := range refs {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			isDirectory[dir] = true
		}
	}
	for name, id := range hostRefs {
		clashes := isDirectory[name]
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			clashes = clashes || refs[dir] != ""
		}
		if refs[name] == s.Base.Refs[name] && !clashes {
			refs[name] = id
		}
	}
	return refs
}
