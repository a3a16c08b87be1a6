package clone

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/git"
	wire "quoll/schemas/clone"
)

// This file follows a clone through its VM's life: starts, commands, stops, snapshots and forks.

// Starting notes that the VM is about to boot. With a command of its own, it may change the clone at once.
func (c *Clone) Starting(vm store.Record) error {
	workdir := vm.CommandFolder
	if vm.Agent != nil {
		workdir, _ = vm.Settings.GuestPath(vm.Agent.Project)
	}
	if rest, inside := config.Within(c.record.Share.Guest, workdir); inside {
		c.record.Workdir = rest
	}
	c.record.Booted = !c.record.Unsaved && (vm.Ephemeral || len(vm.Args()) == 0)
	c.record.Unsaved = true
	return c.save()
}

// Fill has the guest check the clone out, unless it has.
func (c *Clone) Fill() error {
	if c.record.Filled {
		return nil
	}
	// A command that was killed may have filled it, and the guest may have worked since.
	_, _, err := c.fetch(false)
	if errors.Is(err, errMissing) {
		err = c.send(c.latest, wire.Mode_repair, "")
	} else {
		c.record.Booted = false
	}
	if err != nil {
		return err
	}
	c.record.Filled = true
	return c.save()
}

// Checkpoint stores what the running guest has now. With full it looks at every file.
// A .git that the guest has removed is put back as it was at the last checkpoint.
func (c *Clone) Checkpoint(full bool) error {
	if err := c.Fill(); err != nil {
		return err
	}
	err := c.checkpoint(full)
	if !errors.Is(err, errMissing) {
		return err
	}
	c.record.Pending = nil
	if err := c.send(c.latest, wire.Mode_repair, ""); err != nil {
		return err
	}
	report.Say(fmt.Sprintf("the .git of the clone in %s was removed or replaced, and is back as it was at checkpoint %d", c.Name, c.record.last().Number))
	return c.checkpoint(true)
}

func (c *Clone) checkpoint(full bool) error {
	if err := c.makeRoom(); err != nil {
		return err
	}
	manifest, sent, err := c.fetch(full)
	if err != nil || !sent {
		return err
	}
	if waiting := c.record.Pending; waiting != nil {
		c.record.Pending = nil
		if manifest.Token == waiting.Token {
			err = c.commit(waiting.Entry)
		} else {
			err = c.save()
		}
		if err != nil {
			return err
		}
		return c.checkpoint(full) // The guest described itself by the base that it was told of.
	}
	next := c.latest
	next.States = git.StatesOf(manifest.Repositories)
	if next.States.Equal(c.latest.States) {
		return nil
	}
	c.record.UndoTo = c.record.RunStart
	return c.add(next, "checkpoint")
}

// BeginRun keeps the state from which a command starts.
func (c *Clone) BeginRun() (err error) {
	if !c.record.Booted {
		err = c.Checkpoint(false)
	}
	last := c.record.last()
	if !c.record.Booted && last.Pinned && c.record.RunStart == last.Number {
		return err
	}
	c.record.Booted, c.record.RunStart, last.Pinned = false, last.Number, true
	return errors.Join(err, c.save())
}

// EndRun keeps the state in which a command has left the clone.
func (c *Clone) EndRun(full bool) error {
	err := c.Checkpoint(full)
	if last := c.record.last(); !last.Pinned {
		last.Pinned = true
		return errors.Join(err, c.save())
	}
	return err
}

// Stopped notes that the VM was shut down straight after a checkpoint.
func (c *Clone) Stopped() error {
	c.record.Unsaved, c.record.Booted = false, false
	return c.save()
}

// retryDelay is how long Watch waits after a failure, or for another command that watches to end.
const retryDelay = 5 * time.Second

// Watch makes a checkpoint whenever the guest pauses after a change, until ctx ends.
// It says nothing, since a command has the terminal. EndRun meets the same failures.
func (h Host) Watch(ctx context.Context, vm store.VM, share config.Share) {
	place := h.Home.Clone(vm.Name, share.Key())
	for ctx.Err() == nil {
		if lock := place.LockWatch(); lock != nil {
			for ask(ctx, vm, wire.Request{Which: wire.RequestMsg_Which_wait, Folder: share.Guest}, strings.NewReader(""), io.Discard) == nil {
				began := time.Now()
				if h.With(ctx, place, func(c *Clone) error { return c.checkpoint(false) }) != nil {
					break
				}
				// A guest that asks for one checkpoint after another gets half of the host's time at most.
				rest(ctx, time.Since(began))
			}
			_ = lock.Close()
		}
		rest(ctx, retryDelay)
	}
}

func rest(ctx context.Context, delay time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
}

// NoteSnapshots keeps the latest checkpoint for a snapshot of the VM's disk, and lets go of those whose snapshots have gone.
func (c *Clone) NoteSnapshots(added string, existing []store.Snapshot) error {
	kept := map[string]int{}
	for _, snapshot := range existing {
		kept[snapshot.Name] = c.record.Snapshots[snapshot.Name]
	}
	kept[added] = c.record.last().Number
	c.record.Snapshots = kept
	return c.save()
}

// FollowSnapshot takes the clone back to where a snapshot's disk has it, and its base with it.
func (c *Clone) FollowSnapshot(name string) error {
	number := c.record.Snapshots[name]
	if number == 0 {
		// The snapshot is from before the clone was made, so the guest checks it out again.
		number, c.record.Filled = c.record.Checkpoints[0].Number, false
	}
	p, err := c.load(number)
	if err != nil {
		return err
	}
	c.record.last().Pinned = true
	c.record.Pending, c.record.Unsaved = nil, true
	c.letGoOfKeptBranch()
	return c.add(p, "snapshot "+name)
}

// Fork gives a copy of the checkpoints to a VM that has a copy of the disk.
func (c *Clone) Fork(name, vmID, snapshot string) error {
	fork := &Clone{Host: c.Host, Name: name, ctx: c.ctx, record: c.record, latest: c.latest}
	defer fork.close()
	var err error
	if fork.root, err = fork.scratchDir("new"); err != nil {
		return err
	}
	for _, dir := range []string{"objects/pack", "checkpoints"} {
		if err := os.MkdirAll(fork.path(dir), 0o700); err != nil {
			return err
		}
		for _, file := range filesIn(c.path(dir), "") { // None is ever changed, so both can have one copy.
			if err := os.Link(file, fork.path(dir, filepath.Base(file))); err != nil {
				return err
			}
		}
	}
	fork.record.Checkpoints = append([]Entry{}, c.record.Checkpoints...)
	fork.record.VMID, fork.record.Unsaved = vmID, true
	fork.record.Refs, fork.record.Published, fork.record.Look = nil, Published{}, ""
	if snapshot != "" {
		if err := fork.FollowSnapshot(snapshot); err != nil {
			return err
		}
	}
	fork.record.Snapshots = nil
	if err := fork.save(); err != nil {
		return err
	}
	return c.Home.Clone(name, c.record.Share.Key()).Commit(fork.root)
}

// Nested returns the paths of the repositories that the guest has made inside the clone. Only their files come home.
func (c *Clone) Nested() (names []string) {
	for _, state := range c.latest.States {
		if state.Kind == git.Nested {
			names = append(names, state.Path)
		}
	}
	return names
}
