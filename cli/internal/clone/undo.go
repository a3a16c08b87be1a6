package clone

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"quoll/cli/internal/report"
	"quoll/internal/git"
	wire "quoll/schemas/clone"
)

// Undo takes the clone back to one of its checkpoints, and its base with it. If the VM has the clone, it must be running.
// It returns the number of the checkpoint that holds what was replaced.
func (c *Clone) Undo(number int) (int, error) {
	c.record.find(number).Pinned = true // The checkpoint that comes first must not push it out.
	return c.restore(fmt.Sprint("undo to ", number), func() (checkpoint, error) { return c.load(number) })
}

// Discard takes the clone back to its base, or with a selection only those files of its working tree.
func (c *Clone) Discard(only Selection) (int, error) {
	return c.restore("discard", func() (p checkpoint, _ error) {
		p = c.latest
		p.States = slices.Clone(p.States)
		for i, state := range p.States {
			base, wentIn := p.Base.At(state.Path)
			if !wentIn {
				continue
			}
			if only != nil {
				w, err := c.workspace()
				if err != nil {
					return p, err
				}
				chosen := func(change git.Change) bool { return only.covers(path.Join(state.Path, change.Path)) }
				if p.States[i].Work, err = w.take(state.Work, base.Work, chosen); err != nil {
					return p, err
				}
				continue
			}
			// The agent's other branches and its stashes are no part of what waits.
			refs := map[string]string{}
			maps.Copy(refs, state.Refs)
			if base.Branch != "" {
				refs[base.Branch] = base.Head
			}
			maps.DeleteFunc(refs, func(_, id string) bool { return id == "" })
			state.Branch, state.Head, state.Index, state.Work, state.Busy, state.Refs = base.Branch, base.Head, base.Index, base.Work, false, refs
			p.States[i] = state
		}
		return p, nil
	})
}

// restore makes a checkpoint of the clone as it is, and then replaces it with what target returns.
func (c *Clone) restore(reason string, target func() (checkpoint, error)) (replaced int, _ error) {
	mode := wire.Mode_force
	if c.HasGuest() {
		if err := c.Checkpoint(true); c.ctx.Err() != nil {
			return 0, c.ctx.Err()
		} else if err != nil {
			report.Say(fmt.Sprintf("warning: the clone cannot be read, so it is made anew: %v", err))
			mode, c.record.Pending = wire.Mode_rebuild, nil
		}
	}
	c.record.last().Pinned = true
	replaced = c.record.last().Number
	p, err := target()
	if err != nil {
		return 0, err
	}
	c.record.Look = ""
	c.letGoOfKeptBranch()
	if !c.HasGuest() {
		return replaced, c.add(p, reason)
	}
	// The guest's worktrees and nested repositories stay as they are.
	p.States = slices.DeleteFunc(slices.Clone(p.States), func(s git.State) bool { return s.Kind != "" })
	for _, state := range c.latest.States {
		if _, taken := p.States.At(state.Path); state.Kind != "" && !taken {
			p.States = append(p.States, state)
		}
	}
	for i := range p.States {
		p.States[i].Busy = false
	}
	return replaced, c.deliver(p, mode, reason)
}
