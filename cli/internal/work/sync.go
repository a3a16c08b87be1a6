package work

import (
	"context"
	"errors"
	"slices"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/refusal"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/audit"
	"quoll/internal/hint"
)

// Sync brings the user's newer commits and edits into each of a VM's clones. A stopped VM is booted for that.
// With switchBranch, a clone moves with its work to the branch that the user is on.
func Sync(ctx context.Context, m vm.Manager, name string, switchBranch bool) error {
	v, err := m.VM(name)
	if err != nil {
		return err
	}
	record, err := v.RecordInForce()
	if err != nil {
		return err
	}
	if len(record.Settings.Clones()) == 0 {
		return noCloneError(name)
	}
	return m.WithGuest(ctx, v, func() error {
		return m.EachClone(ctx, name, record.Settings, func(c *clone.Clone) error {
			return syncClone(m, c, switchBranch)
		})
	})
}

func noCloneError(name string) error {
	return hint.New(name+" has no clone",
		"make one with `quoll agent` in a git repository, or with --share FOLDER:clone")
}

func syncClone(m vm.Manager, c *clone.Clone, switchBranch bool) error {
	changed, err := c.Sync(switchBranch)
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		refused.Reason = "nothing was brought in, since " + refused.Reason
	}
	if err != nil {
		return err
	}
	dir := report.Escape(c.Share().Host)
	if !changed {
		report.Say("the clone of " + dir + " has all your work already")
		return nil
	}
	m.Note(c.Name, c.Status().VMID, audit.Event{Kind: audit.EventChange, Target: c.Share().Host, Reason: "sync"})
	report.Say("brought your newer work into the clone of " + dir)
	return c.Publish()
}

// withCloneAndGuest runs an operation under a clone's lock, with the VM running if it still has that clone.
func withCloneAndGuest(ctx context.Context, m vm.Manager, place store.Clone, operation func(*clone.Clone) error) error {
	withClone := func() error { return m.WithClone(ctx, place, operation) }
	v, record, err := m.Find(place.Name)
	if errors.Is(err, store.ErrNoVM) {
		return withClone()
	}
	if err != nil {
		return err
	}
	isThisClone := func(share config.Share) bool { return share.Key() == place.Key }
	if !slices.ContainsFunc(record.Settings.Clones(), isThisClone) {
		return withClone()
	}
	return m.WithGuest(ctx, v, withClone)
}
