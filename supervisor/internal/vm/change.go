package vm

import (
	"errors"
	"slices"
	"time"

	"quoll/schemas/control"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/floor"
)

// change hands a change to a daemon, and keeps it for that daemon's successors.
func (v *VM) change(change control.Change) error {
	v.spawning.Lock()
	defer v.spawning.Unlock()
	i := slices.IndexFunc(v.plan.Programs, func(p plan.Program) bool { return p.Role == change.Role })
	c := v.children[change.Role] // Only a spawn writes the map.
	if c == nil || len(v.plan.Programs[i].Settings) > plan.MaxMessage/2 {
		return errors.New("it can take no more changes")
	} else if change.Role == netd {
		v.floor.Store(floor.New(change.Floor))
	}
	v.plan.Programs[i].Settings = slices.Concat(v.plan.Programs[i].Settings, change.Settings)
	for _, blob := range [][]byte{slices.Clone(change.Settings), nil} { // It asks for the second once the first is in force.
		select {
		case c.changes <- blob:
		case <-c.exited:
		case <-time.After(clientTimeout):
			c.kill()
		}
	}
	v.journal.Record(control.Event{Kind: control.EventChange, Reason: change.Note})
	return nil
}
