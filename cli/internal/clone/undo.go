package clone

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/guest"
	"quoll/cli/internal/report"
	"quoll/internal/git"
	wire "quoll/schemas/clone"
)

// Undo takes the clone and its base back to one of its checkpoints, which must exist. If a VM has the clone, it must
// be running. Undo returns the number of the checkpoint that holds what was replaced.
func (c *Clone) Undo(number int) (replaced int, err error) {
	c.checkpoints.Record.Find(number).Pinned = true // The checkpoint that restore makes first must not push it out.
	return c.restore(fmt.Sprint("undo to ", number), func() (checkpoint.Checkpoint, error) {
		return c.checkpoints.Load(number)
	})
}

// Discard takes the clone back to its base, or with a selection only those files of its working tree.
// In all else it is like Undo.
func (c *Clone) Discard(only Selection) (replaced int, err error) {
	return c.restore("discard", func() (checkpoint.Checkpoint, error) { return c.withoutWork(only) })
}

// withoutWork returns the latest checkpoint, less the selected work.
func (c *Clone) withoutWork(only Selection) (checkpoint.Checkpoint, error) {
	next := c.checkpoints.Latest
	next.States = slices.Clone(next.States)
	for i, state := range next.States {
		base, wentIn := next.Base.At(state.Path)
		if !wentIn {
			continue
		}
		if only == nil {
			next.States[i] = resetTo(base, state)
			continue
		}
		w, err := c.checkpoints.Workspace()
		if err != nil {
			return next, err
		}
		isSelected := func(change git.Change) bool { return only.Covers(path.Join(state.Path, change.Path)) }
		next.States[i].Work, err = w.Pick(state.Work, base.Work, isSelected)
		if err != nil {
			return next, err
		}
	}
	return next, nil
}

// resetTo returns a state with its base's branch, index and working tree.
// The agent's other branches and its stashes stay, since they are no part of the work that waits.
func resetTo(base, state git.State) git.State {
	refs := map[string]string{}
	maps.Copy(refs, state.Refs)
	if base.Branch != "" {
		refs[base.Branch] = base.Head
	}
	maps.DeleteFunc(refs, func(_, id string) bool { return id == "" })
	state.Refs = refs
	state.Branch = base.Branch
	state.Head = base.Head
	state.Index = base.Index
	state.Work = base.Work
	state.Busy = false
	return state
}

// restore makes a checkpoint of the clone as it is, and then replaces it with the one that target returns.
func (c *Clone) restore(reason string, target func() (checkpoint.Checkpoint, error)) (replaced int, err error) {
	s := c.checkpoints
	mode := wire.Mode_force
	if c.HasGuest() {
		err := c.Checkpoint(true)
		if ctxErr := s.Context().Err(); ctxErr != nil {
			return 0, ctxErr
		}
		if err != nil {
			report.Say(fmt.Sprintf("warning: the clone cannot be read, so it is made anew: %v", err))
			mode = wire.Mode_rebuild
			s.Record.Pending = nil
		}
	}
	s.Record.Last().Pinned = true
	replaced = s.Record.Last().Number
	next, err := target()
	if err != nil {
		return 0, err
	}
	s.Record.Diffed = ""
	s.Record.DisownKeptBranch()
	if !c.HasGuest() {
		return replaced, s.Add(next, reason)
	}
	next.States = statesAfterRestore(next.States, s.Latest.States)
	return replaced, guest.Deliver(s, next, mode, reason)
}

// statesAfterRestore returns what the guest has once it has taken some states. Its own worktrees and nested
// repositories stay as they are now, and no merge is left unfinished.
func statesAfterRestore(restored, now git.States) git.States {
	states := slices.DeleteFunc(slices.Clone(restored), git.State.MadeByGuest)
	for _, state := range now {
		if _, taken := states.At(state.Path); state.MadeByGuest() && !taken {
			states = append(states, state)
		}
	}
	for i := range states {
		states[i].Busy = false
	}
	return states
}
