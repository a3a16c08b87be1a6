package work

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
	"quoll/internal/audit"
	"quoll/internal/hint"
)

// A Checkpoint is one item of `undo --list`.
type Checkpoint struct {
	// Share is the clone's directory on the host.
	Share string `json:"share"`
	clone.Entry
}

// Checkpoints lists those of each of a VM's clones.
func Checkpoints(m vm.Manager, name string) ([]Checkpoint, error) {
	clones, err := requireClones(m, name)
	if err != nil {
		return nil, err
	}
	var list []Checkpoint
	for _, status := range clones {
		for _, entry := range status.Checkpoints {
			list = append(list, Checkpoint{Share: status.Share.Host, Entry: entry})
		}
	}
	return list, nil
}

// requireClones is cloneStatuses, but says why if there are none.
func requireClones(m vm.Manager, name string) ([]cloneStatus, error) {
	clones, err := cloneStatuses(m, name)
	if err != nil || len(clones) > 0 {
		return clones, err
	}
	_, record, err := m.Find(name)
	if err != nil {
		return nil, err
	}
	if len(record.Settings.Clones()) > 0 {
		return nil, fmt.Errorf("%s has no checkpoints, since it has not been started", name)
	}
	return nil, noCloneError(name)
}

// Undo takes a VM's clone back to the checkpoint with that number. With nil, it goes back to before the last
// command that changed the clone. It asks, unless the user has agreed already.
func Undo(ctx context.Context, m vm.Manager, name string, number *int, agreed bool) error {
	place, err := chooseClone(m, name)
	if err != nil {
		return err
	}
	if !agreed && !prompt.Possible() {
		return hint.Wrapf(errors.New("there is no terminal on which to ask"),
			"look with `quoll undo %s --list`, then add --yes", name)
	}
	return withCloneAndGuest(ctx, m, place, func(c *clone.Clone) error {
		if c.HasGuest() {
			_ = c.Checkpoint(false) // If the clone cannot be read, Undo says so and makes it anew.
		}
		status := c.Status()
		target, err := chooseCheckpoint(name, status, number)
		if err != nil {
			return err
		}
		question := fmt.Sprintf("Go from %s back to checkpoint %d of %s, with %s?",
			status.Latest.Work(), target.Number, report.Time(target.Time), target.Work())
		if !agreed && !prompt.Yes(ctx, question) {
			report.Say("nothing has changed")
			return exit.NotDone
		}
		replaced, err := c.Undo(target.Number)
		if err != nil {
			return err
		}
		reason := fmt.Sprintf("undo --to %d", target.Number)
		m.Note(name, status.VMID, audit.Event{Kind: audit.EventChange, Target: status.Share.Host, Reason: reason})
		report.Advise(fmt.Sprintf("the clone is back at checkpoint %d, with %s", target.Number, target.Work()),
			fmt.Sprintf("`quoll undo %s --to %d` brings back what it had", name, replaced))
		return c.Publish()
	})
}

// chooseClone returns a VM's only clone, or else the one that the working directory is in.
func chooseClone(m vm.Manager, name string) (store.Clone, error) {
	clones, err := requireClones(m, name)
	if err != nil {
		return store.Clone{}, err
	}
	if len(clones) > 1 {
		here, _ := workdir.Real() // Then it is in none of them.
		clones = slices.DeleteFunc(clones, func(status cloneStatus) bool {
			_, inside := config.Within(status.Share.Host, here)
			return !inside
		})
	}
	if len(clones) != 1 {
		return store.Clone{}, hint.New(name+" has several clones", "run this in the folder of the one to take back")
	}
	return clones[0].place, nil
}

func chooseCheckpoint(name string, status clone.Status, typed *int) (clone.Entry, error) {
	number := status.UndoTo
	if typed != nil {
		number = *typed
	} else if number == 0 {
		return clone.Entry{}, hint.Wrapf(fmt.Errorf("no command has changed the clone of %s", name),
			"`quoll undo %s --list` shows its checkpoints", name)
	}
	for _, entry := range status.Checkpoints {
		if entry.Number == number {
			return entry, nil
		}
	}
	return clone.Entry{}, hint.Wrapf(fmt.Errorf("%s has no checkpoint %d", name, number),
		"`quoll undo %s --list` shows those that it has", name)
}
