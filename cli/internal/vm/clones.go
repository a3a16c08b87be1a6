package vm

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/schemas/control"
)

// This file has what each step of the life cycle does for a VM's shares in clone mode.

// SaveTimeout bounds the last checkpoint of a VM that is to stop.
const SaveTimeout = 3 * time.Minute

// CloneHost returns what opens the host's side of a clone.
func (m Manager) CloneHost() (clone.Host, error) {
	worker, err := m.Worker()
	return clone.Host{Home: m.Home, Worker: worker, Journal: m.NoteAll}, err
}

// WithClone runs an operation under a clone's lock.
func (m Manager) WithClone(ctx context.Context, place store.Clone, operation func(*clone.Clone) error) error {
	host, err := m.CloneHost()
	if err != nil {
		return err
	}
	return host.With(ctx, place, operation)
}

// EachClone runs an operation on each of a VM's clones that has been made, whatever becomes of the others.
func (m Manager) EachClone(ctx context.Context, name string, s config.Spec, operation func(*clone.Clone) error) error {
	var errs []error
	for _, share := range s.Clones() {
		err := m.WithClone(ctx, m.Clone(name, share.Key()), operation)
		if !errors.Is(err, clone.ErrNoClone) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// prepareClones takes the first snapshot of each repository, before the VM boots.
func (m Manager) prepareClones(ctx context.Context, lock *store.RunLock, record store.Record) error {
	if len(record.Settings.Clones()) == 0 {
		return nil
	}
	preparing := lock.LockPreparing()
	defer preparing.Close()
	host, err := m.CloneHost()
	if err != nil {
		return err
	}
	for _, share := range record.Settings.Clones() {
		if err := host.Create(ctx, lock.Name, record, share); err != nil {
			return err
		}
	}
	return m.EachClone(ctx, lock.Name, record.Settings, func(c *clone.Clone) error { return c.Starting(record) })
}

// syncClones brings in the user's newer work where it can. Where it cannot, the VM is used as it is.
func (m Manager) syncClones(ctx context.Context, name string, s config.Spec) {
	err := m.EachClone(ctx, name, s, func(c *clone.Clone) error {
		changed, err := c.Sync(false)
		if changed && err == nil {
			report.Say("brought your newer work into the clone of " + report.Escape(c.Share().Host))
		}
		return err
	})
	if err != nil && ctx.Err() == nil {
		report.Say(fmt.Sprintf("warning: your newer work is not in %s: %v", name, err))
	}
}

func checkpoint(c *clone.Clone) error { return c.Checkpoint(false) }

// saveClones makes a checkpoint of each clone of a VM that runs.
func (m Manager) saveClones(ctx context.Context, v store.VM) error {
	record, err := v.RecordInForce()
	if err != nil || len(record.Settings.Clones()) == 0 {
		return nil // A VM whose record cannot be read can still be stopped.
	}
	if state := client.Probe(v).State; state != control.Running {
		return fmt.Errorf("%s is %s", v.Name, state)
	}
	ctx, cancel := context.WithTimeout(ctx, SaveTimeout)
	defer cancel()
	ctx, stopWatching := untilPaused(ctx, v)
	defer stopWatching()
	return m.EachClone(ctx, v.Name, record.Settings, checkpoint)
}

// CollectClones brings the checkpoints up to what a VM's disk holds, and boots the VM if it must.
// It does nothing if the VM has been removed.
func (m Manager) CollectClones(ctx context.Context, name string) error {
	v, err := m.VM(name)
	if errors.Is(err, store.ErrNoVM) {
		return nil
	}
	if err != nil {
		return err
	}
	record, err := v.RecordInForce()
	if err != nil || !m.hasUnsaved(name, record.Settings) {
		return err
	}
	return m.WithGuest(ctx, v, func() error { return m.EachClone(ctx, name, record.Settings, checkpoint) })
}

// hasUnsaved reports whether the disk of a VM may hold work that no checkpoint has.
func (m Manager) hasUnsaved(name string, s config.Spec) bool {
	for _, share := range s.Clones() {
		status, err := clone.StatusOf(m.Clone(name, share.Key()))
		if err == nil && status.Unsaved {
			return true
		}
	}
	return false
}

// NestedRepositories lists the repositories that a guest has made inside its clones, by their paths in the guest.
// No checkpoint has their history.
func (m Manager) NestedRepositories(ctx context.Context, name string, s config.Spec) ([]string, error) {
	var found []string
	err := m.EachClone(ctx, name, s, func(c *clone.Clone) error {
		for _, inner := range c.Nested() {
			found = append(found, filepath.Join(c.Share().Guest, inner))
		}
		return nil
	})
	return found, err
}
