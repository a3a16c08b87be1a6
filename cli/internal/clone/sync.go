package clone

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"quoll/internal/git"
	wire "quoll/schemas/clone"
)

// A Refusal says why an apply or a sync has changed nothing. It is no failure of Quoll's.
type Refusal struct{ Reason, Hint string }

func (r *Refusal) Error() string { return r.Reason + "\nhint: " + r.Hint }

// syncTries is how often a sync starts again because the guest has changed the clone meanwhile.
const syncTries = 3

// Sync brings the user's newer commits and edits into the running guest's clone, and reports whether there were any.
// With follow, the clone moves to the branch that the user is on.
func (c *Clone) Sync(follow bool) (changed bool, _ error) {
	if c.record.Pending != nil {
		if err := c.Checkpoint(false); err != nil {
			return false, err
		}
	}
	host, err := c.surveyForMerge()
	if err != nil {
		return false, err
	}
	if !slices.Equal(host.withheld, c.record.Withheld) || !slices.Equal(host.hidden, c.record.Hidden) {
		c.record.noteSurvey(host)
		if err := c.save(); err != nil {
			return false, err
		}
	}
	if had, has := c.latest.Base[0].Branch, host.states[0].Branch; had != has && !follow {
		return false, &Refusal{
			fmt.Sprintf("you are on %s, and the clone follows %s", branchText(has), branchText(had)),
			fmt.Sprintf("switch back, or take the clone along with `quoll sync --switch %s`", c.Name),
		}
	}
	if c.record.Partial {
		// The guest lacks the files outside the patterns that it started with.
		for name, s := range host.setups {
			if had, wentIn := c.latest.Setups[name]; wentIn && len(host.hidden) == 0 {
				s.Sparse = had.Sparse
				host.setups[name] = s
			}
		}
	}
	if host.states.Equal(c.latest.Base) && c.sameSetups(host) {
		return false, nil
	}
	for try := 1; ; try++ {
		if err := c.Checkpoint(false); err != nil {
			return false, err
		}
		changed, err = c.syncOnce(host, follow)
		if !errors.Is(err, errStale) {
			return changed, err
		} else if try == syncTries {
			return false, &Refusal{"the agent is changing the clone, or git has left an index.lock there", "try again when it pauses"}
		}
	}
}

// surveyForMerge is survey, after which the base allows for what the user has merged by hand.
func (c *Clone) surveyForMerge() (*survey, error) {
	host, err := c.survey()
	if err != nil {
		return nil, err
	}
	return host, c.noticeMerge(host)
}

// sameSetups compares what a guest's existing repositories follow.
func (c *Clone) sameSetups(host *survey) bool {
	return maps.EqualFunc(host.setups, c.latest.Setups, func(a, b setup) bool {
		return a.Exclude == b.Exclude && a.Sparse == b.Sparse && slices.Equal(a.Shallow, b.Shallow)
	})
}

func branchText(ref string) string {
	return cmp.Or(strings.TrimPrefix(ref, "refs/heads/"), "a detached HEAD")
}

func (c *Clone) syncOnce(host *survey, follow bool) (changed bool, _ error) {
	next := checkpoint{States: slices.Clone(c.latest.States), Base: slices.Clone(host.states), Setups: host.setups, Include: c.record.Include}
	var conflicts []string
	for _, hostState := range host.states {
		base, wentIn := c.latest.Base.At(hostState.Path)
		i := slices.IndexFunc(next.States, func(s git.State) bool { return s.Path == hostState.Path })
		switch {
		case !wentIn && i < 0:
			next.States = append(next.States, withoutRemotes(hostState))
		case !wentIn:
			// The agent has checked that submodule out by itself, and it stays its own.
			next.Base = slices.DeleteFunc(next.Base, func(s git.State) bool { return s.Path == hostState.Path })
		case i >= 0:
			s := sides{base: base, host: hostState, agent: next.States[i], twin: c.twinOf(base), identity: host.repositories[base.Path].identity(), intoAgent: true}
			state, found, err := c.syncRepository(s, follow)
			if err != nil {
				return false, err
			}
			next.States[i] = state
			for _, name := range found {
				conflicts = append(conflicts, path.Join(base.Path, name))
			}
		}
	}
	if len(conflicts) > 0 {
		return false, &Refusal{
			"your changes and the agent's conflict in " + Some(conflicts),
			fmt.Sprintf("`quoll apply %s` says how to merge them here", c.Name),
		}
	}
	// A submodule that the user no longer has checked out keeps its base, and with it the agent's work.
	for _, base := range c.latest.Base {
		if _, stays := next.Base.At(base.Path); !stays {
			next.Base, next.Setups[base.Path] = append(next.Base, base), c.latest.Setups[base.Path]
		}
	}
	changed = !next.States.Equal(c.latest.States)
	return changed, c.deliver(next, wire.Mode_merge, "sync")
}

// syncRepository returns what the agent's state becomes, or the paths in conflict.
func (c *Clone) syncRepository(s sides, follow bool) (git.State, []string, error) {
	w, err := c.workspace()
	if err != nil {
		return s.agent, nil, err
	}
	state, moves := s.agent, s.host.Head != s.base.Head || s.host.Work != s.base.Work
	if moves && s.agent.Busy {
		return state, nil, &Refusal{"the agent is in the middle of a merge or a rebase", "let it finish, or go back with `quoll undo " + c.Name + "`"}
	}
	if moves && s.agent.Branch != s.base.Branch && s.base.Path == "" {
		if descends, err := w.isAncestor(s.base.Head, s.agent.Head); err != nil {
			return state, nil, err
		} else if !descends {
			return state, nil, &Refusal{"the agent has left your branch for " + branchText(s.agent.Branch), "have it switch back, and sync again"}
		}
	}
	s.message = "Merge " + branchText(s.host.Branch) + " from the host"
	m, err := w.merge(s)
	if err != nil || len(m.conflicts) > 0 {
		return state, m.conflicts, err
	}
	state.Head, state.Index, state.Work = m.head, m.index, m.work
	state.Refs, state.LFS = followRefs(s), lfsOf(s.agent, s.host)
	if (follow || s.base.Path != "" && s.agent.Branch == s.base.Branch) && s.host.Branch != state.Branch {
		if own := s.agent.Refs[s.host.Branch]; own != "" && own != s.base.Refs[s.host.Branch] {
			return state, nil, &Refusal{"the agent has commits of its own on " + branchText(s.host.Branch), "have it switch there, and sync again"}
		}
		state.Branch = s.host.Branch
	}
	if state.Branch != "" && state.Head != "" {
		state.Refs[state.Branch] = state.Head
	}
	return state, nil, nil
}

// followRefs returns the agent's refs, in which those that it has not moved follow the user's.
func followRefs(s sides) map[string]string {
	refs, host := map[string]string{}, withoutRemotes(s.host).Refs
	maps.Copy(refs, s.agent.Refs)
	for name, id := range s.base.Refs {
		if host[name] == "" && refs[name] == id && name != s.agent.Branch {
			delete(refs, name)
		}
	}
	directories := map[string]bool{}
	for name := range refs {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			directories[dir] = true
		}
	}
	for name, id := range host {
		// A ref cannot be the directory of another.
		blocked := directories[name]
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			blocked = blocked || refs[dir] != ""
		}
		if refs[name] == s.base.Refs[name] && !blocked {
			refs[name] = id
		}
	}
	return refs
}
