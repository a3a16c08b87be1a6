package vm

import (
	"context"
	"errors"
	"fmt"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/service"
	"quoll/cli/internal/store"
	"quoll/internal/hint"
)

// Remove deletes a VM, with its disk, snapshots and service. Its journal and the work that waits for the user stay.
// With force it stops a VM that runs, and asks nothing about work that cannot be saved.
func (m Manager) Remove(v store.VM, force bool) error {
	if len(m.Clones(v.Name)) > 0 {
		err := exit.UntilSignal(func(ctx context.Context) error { return m.saveBeforeRemoval(ctx, v, force) })
		if err != nil {
			return err
		}
	}
	if force {
		if err := warnIfUnflushed(powerOff(attach.CatchSignals(), v, false)); err != nil {
			return err
		}
	}
	if !v.Supervised() {
		// The service goes first, since one without its VM would fail at each login.
		err := service.Service{VM: v.Name, Home: m.Home}.Uninstall(context.Background())
		if err != nil && !errors.Is(err, service.ErrAbsent) {
			return err
		}
	}
	lock, err := v.LockRun(client.StopTimeout)
	if errors.Is(err, store.ErrBusy) {
		return hint.Wrapf(fmt.Errorf("%s is running", v.Name), "stop it first, or use `quoll rm -f %s`", v.Name)
	}
	if err != nil {
		return err
	}
	if err := lock.Remove(); err != nil {
		return err
	}
	for _, place := range m.Clones(v.Name) {
		err := m.WithClone(context.Background(), place, (*clone.Clone).Publish)
		if !errors.Is(err, clone.ErrNoClone) {
			report.Warn(err)
		}
	}
	return nil
}

// saveBeforeRemoval checkpoints a VM's clones. If some work would still go with the disk, the user must agree.
func (m Manager) saveBeforeRemoval(ctx context.Context, v store.VM, force bool) error {
	record, err := v.RecordInForce()
	if err != nil {
		return nil // A VM whose record cannot be read can still be removed.
	}
	if len(record.Settings.Clones()) == 0 || v.Supervised() && !force {
		return nil
	}
	saveCtx, cancel := context.WithTimeout(ctx, SaveTimeout)
	defer cancel()
	if v.Supervised() {
		err = m.saveClones(saveCtx, v)
	} else {
		err = m.CollectClones(saveCtx, v.Name)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		loss := fmt.Sprintf("what %s has done since its last checkpoint cannot be saved: %v", v.Name, err)
		return confirmLoss(ctx, v.Name, loss, force)
	}
	nested, err := m.NestedRepositories(ctx, v.Name, record.Settings)
	if err != nil || len(nested) == 0 {
		return err
	}
	loss := fmt.Sprintf("the history of these repositories is only in %s: %s", v.Name, report.Names(nested))
	return confirmLoss(ctx, v.Name, report.Escape(loss), force)
}

func confirmLoss(ctx context.Context, name, loss string, force bool) error {
	if force {
		report.Say("warning: " + loss)
		return nil
	}
	if !prompt.Possible() {
		return hint.Wrapf(errors.New(loss),
			"start it and copy that out with `quoll cp`, or give it up with `quoll rm -f %s`", name)
	}
	report.Say(loss)
	if !prompt.Yes(ctx, "Remove it all the same?") {
		return fmt.Errorf("%s was not removed", name)
	}
	return nil
}
