package clone

import (
	"context"
	"errors"
	"fmt"
	"time"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/guest"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/git"
)

// This file follows a clone through its VM's life: starts, commands, stops, snapshots and forks.

// Starting records that the VM is about to boot. If it has a command of its own, that may change the clone at once.
func (c *Clone) Starting(vm store.Record) error {
	record := &c.checkpoints.Record
	workdir := vm.CommandFolder
	if vm.Agent != nil {
		workdir, _ = vm.Settings.GuestPath(vm.Agent.Project)
	}
	if rest, inside := config.Within(record.Share.Guest, workdir); inside {
		record.Workdir = rest
	}
	record.JustBooted = !record.Unsaved && (vm.Ephemeral || len(vm.Args()) == 0)
	record.Unsaved = true
	return c.checkpoints.Save()
}

// CheckOut has the running guest check the clone out, unless it has done so.
func (c *Clone) CheckOut() error {
	s := c.checkpoints
	if s.Record.CheckedOut {
		return nil
	}
	// A command that was killed may have had it checked out, and the guest may have worked since.
	_, _, err := guest.Fetch(s, false)
	if errors.Is(err, guest.ErrMissing) {
		err = guest.Repair(s)
	} else {
		s.Record.JustBooted = false
	}
	if err != nil {
		return err
	}
	s.Record.CheckedOut = true
	return s.Save()
}

// Checkpoint stores what the running guest has now. With full, the guest looks at every file.
// A .git that the guest has removed is put back as it was at the last checkpoint.
func (c *Clone) Checkpoint(full bool) error {
	if err := c.CheckOut(); err != nil {
		return err
	}
	err := c.fetchCheckpoint(full)
	if !errors.Is(err, guest.ErrMissing) {
		return err
	}
	c.checkpoints.Record.Pending = nil
	if err := guest.Repair(c.checkpoints); err != nil {
		return err
	}
	const repaired = "the .git of the clone in %s was removed or replaced, and is back as it was at checkpoint %d"
	report.Say(fmt.Sprintf(repaired, c.Name, c.checkpoints.Record.Last().Number))
	return c.fetchCheckpoint(true)
}

// fetchCheckpoint adds a checkpoint if the guest has changed anything since the latest.
func (c *Clone) fetchCheckpoint(full bool) error {
	s := c.checkpoints
	if err := s.CollectGarbage(); err != nil {
		return err
	}
	manifest, sent, err := guest.Fetch(s, full)
	if err != nil || !sent {
		return err
	}
	if s.Record.Pending != nil {
		if err := c.settlePending(manifest.Token); err != nil {
			return err
		}
		// The guest described itself against the base that it was told of, which may no longer be the latest.
		return c.fetchCheckpoint(full)
	}
	next := s.Latest
	next.States = git.StatesOf(manifest.Repositories)
	if next.States.Equal(s.Latest.States) {
		return nil
	}
	s.Record.UndoTo = s.Record.RunStart
	before := s.Latest.States
	if err := s.Add(next, "checkpoint"); err != nil {
		return err
	}
	c.journalChanges(before)
	return nil
}

// settlePending commits the pending checkpoint if the guest's token shows that it took it, and otherwise drops it.
func (c *Clone) settlePending(guestToken string) error {
	pending := c.checkpoints.Record.Pending
	c.checkpoints.Record.Pending = nil
	if guestToken == pending.Token {
		return c.checkpoints.Commit(pending.Entry)
	}
	return c.checkpoints.Save()
}

// BeginRun pins the state from which a command starts. If the guest cannot be read, it pins the latest checkpoint,
// and still returns the error.
func (c *Clone) BeginRun() error {
	record := &c.checkpoints.Record
	var checkpointErr error
	if !record.JustBooted {
		checkpointErr = c.Checkpoint(false)
	}
	last := record.Last()
	if !record.JustBooted && last.Pinned && record.RunStart == last.Number {
		return checkpointErr
	}
	record.JustBooted = false
	record.RunStart = last.Number
	last.Pinned = true
	return errors.Join(checkpointErr, c.checkpoints.Save())
}

// EndRun pins the state in which a command has left the clone. If the guest cannot be read, it pins the latest
// checkpoint, and still returns the error.
func (c *Clone) EndRun(full bool) error {
	checkpointErr := c.Checkpoint(full)
	last := c.checkpoints.Record.Last()
	if last.Pinned {
		return checkpointErr
	}
	last.Pinned = true
	return errors.Join(checkpointErr, c.checkpoints.Save())
}

// Stopped records that the VM was shut down straight after a checkpoint, so that its disk holds nothing newer.
func (c *Clone) Stopped() error {
	c.checkpoints.Record.Unsaved = false
	c.checkpoints.Record.JustBooted = false
	return c.checkpoints.Save()
}

// retryDelay is how long Watch waits after a failure, or while another command is watching.
const retryDelay = 5 * time.Second

// Watch makes a checkpoint whenever the guest pauses after a change, until ctx ends. One command watches at a time.
// It reports no failure, since the guest's command has the terminal, and EndRun meets the same failures.
func (h Host) Watch(ctx context.Context, vm store.VM, share config.Share) {
	place := h.Home.Clone(vm.Name, share.Key())
	for ctx.Err() == nil {
		if lock := place.LockWatch(); lock != nil {
			h.watchUntilFailure(ctx, vm, share, place)
			_ = lock.Close() // Nothing was written to it.
		}
		sleep(ctx, retryDelay)
	}
}

func (h Host) watchUntilFailure(ctx context.Context, vm store.VM, share config.Share, place store.Clone) {
	for {
		if err := guest.WaitForChange(ctx, vm, share); err != nil {
			return
		}
		began := time.Now()
		if err := h.With(ctx, place, func(c *Clone) error { return c.fetchCheckpoint(false) }); err != nil {
			return
		}
		// A guest that asks for one checkpoint after another gets half of the host's time at most.
		sleep(ctx, time.Since(began))
	}
}

func sleep(ctx context.Context, delay time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
}

// RecordSnapshot records that a new snapshot of the VM's disk holds the latest checkpoint, which is then never pruned.
// It lets go of the checkpoints whose snapshots no longer exist.
func (c *Clone) RecordSnapshot(added string, existing []store.Snapshot) error {
	record := &c.checkpoints.Record
	kept := map[string]int{}
	for _, snapshot := range existing {
		kept[snapshot.Name] = record.Snapshots[snapshot.Name]
	}
	kept[added] = record.Last().Number
	record.Snapshots = kept
	return c.checkpoints.Save()
}

// RestoreSnapshot takes the clone and its base back to the checkpoint that a snapshot of the VM's disk holds.
func (c *Clone) RestoreSnapshot(name string) error { return restoreSnapshot(c.checkpoints, name) }

func restoreSnapshot(s *checkpoint.Store, name string) error {
	number := s.Record.Snapshots[name]
	if number == 0 {
		// The snapshot is from before the clone was made, so the guest checks it out again.
		number = s.Record.Checkpoints[0].Number
		s.Record.CheckedOut = false
	}
	restored, err := s.Load(number)
	if err != nil {
		return err
	}
	s.Record.Last().Pinned = true
	s.Record.Pending = nil
	s.Record.Unsaved = true
	s.Record.DisownKeptBranch()
	return s.Add(restored, "snapshot "+name)
}

// Fork gives a copy of the checkpoints to a new VM that has a copy of the disk, or of the snapshot if one is named.
// The new VM owns none of this one's refs.
func (c *Clone) Fork(name, vmID, snapshot string) error {
	fork, err := c.checkpoints.Copy(name)
	if err != nil {
		return err
	}
	defer fork.Close()
	fork.Record.VMID = vmID
	fork.Record.Unsaved = true
	fork.Record.Refs = nil
	fork.Record.Published = checkpoint.Published{}
	fork.Record.Diffed = ""
	if snapshot != "" {
		if err := restoreSnapshot(fork, snapshot); err != nil {
			return err
		}
	}
	fork.Record.Snapshots = nil
	if err := fork.Save(); err != nil {
		return err
	}
	return fork.Install()
}
