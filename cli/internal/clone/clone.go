// Package clone is the host's side of clone mode. It takes a user's repository into a guest, keeps checkpoints of
// what the guest makes of it, and brings that work home.
//
// It distrusts all that a guest sends. That is read first by the one-shot fsd and then by a jailed git, which has
// only the checkpoints and a scratch repository. The user's repository gets objects that the jailed git has packed
// again.
//
// This package has the operations and their order. The steps are in the packages under internal:
//
//	hostrepo     opens the user's repositories, with a git that runs nothing from the project
//	filefilter   decides which of the user's files a guest gets
//	hoststate    takes a snapshot of the user's repositories
//	checkpoint   stores the checkpoints and their objects
//	workspace    is the scratch repository of the jailed git
//	guest        makes requests to the running guest
//	incoming     checks what a guest sends
//	merge        merges and rewrites commits and trees
//	publish      writes the branch quoll/NAME in the user's repository
//	apply        shows the work, and applies it to the user's working tree
package clone

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/clone/internal/apply"
	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/guest"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/clone/internal/hoststate"
	"quoll/cli/internal/clone/internal/publish"
	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/internal/git"
)

// lockTimeout is how long a command waits for another's operation on the same clone.
const lockTimeout = 30 * time.Minute

// ErrNoClone means that a share's VM has never been started, or that its checkpoints have been removed.
var ErrNoClone = errors.New("the clone has not been made")

// Host creates and opens the clones in one state directory. Worker runs their jails.
type Host struct {
	Home   *store.Home
	Worker boot.Worker

	// Journal, if set, notes events for the VM with that name and id.
	Journal func(name, vmID string, events []audit.Event)
}

// Clone is one share's clone, locked for one operation. It is valid only inside Host.With.
type Clone struct {
	// Name is that of the VM.
	Name string

	checkpoints *checkpoint.Store
	journal     func(name, vmID string, events []audit.Event)
	// snapshot is that of the user's repository. It is taken at most once in an operation.
	snapshot *hoststate.Snapshot
}

func (h Host) owner(name string) checkpoint.Owner {
	return checkpoint.Owner{Home: h.Home, Worker: h.Worker, Name: name}
}

// With locks a clone, recovers any apply that was interrupted, and runs an operation.
// It fails with ErrNoClone if there is no such clone.
func (h Host) With(ctx context.Context, place store.Clone, operation func(*Clone) error) error {
	lock, err := place.Lock(ctx, lockTimeout)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNoClone
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	s, err := checkpoint.Open(ctx, h.owner(place.Name), place)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := apply.Recover(s); err != nil {
		return err
	}
	if err := s.LoadLatest(); err != nil {
		return err
	}
	// Without its VM, a clone keeps the settings that it last had.
	if _, vm, err := guest.FindVM(s); err == nil {
		s.Record.CopySettings(vm.Settings)
	}
	return operation(&Clone{Name: place.Name, checkpoints: s, journal: h.Journal})
}

// RecoverAll recovers every apply that was interrupted, unless another command is at work on its clone.
func (h Host) RecoverAll(ctx context.Context) []error {
	var errs []error
	for _, place := range h.Home.Clones("") {
		if !IsApplying(place) || place.Locked() {
			continue
		}
		if err := h.With(ctx, place, func(*Clone) error { return nil }); err != nil {
			errs = append(errs, fmt.Errorf("an apply of %s was cut off: %w", place.Name, err))
		}
	}
	return errs
}

// Create makes a share's clone from a snapshot of its repository, unless the VM has that clone already.
func (h Host) Create(ctx context.Context, name string, vm store.Record, share config.Share) error {
	record := checkpoint.Record{VMID: vm.ID, Share: share, ForAgent: vm.Agent != nil}
	return h.create(ctx, name, record, vm.Settings)
}

func (h Host) create(ctx context.Context, name string, record checkpoint.Record, settings config.Spec) error {
	if _, err := os.Stat(h.Home.Clone(name, record.Share.Key()).Path()); err == nil {
		return nil
	}
	if err := hostrepo.Check(ctx, record.Share.Host); err != nil {
		return err
	}
	record.CopySettings(settings)
	s, err := checkpoint.New(ctx, h.owner(name), record)
	if err != nil {
		return err
	}
	defer s.Close()
	host, err := hoststate.Take(s)
	if err != nil {
		return err
	}
	s.Record.Withheld = host.Withheld
	s.Record.Hidden = host.Hidden
	first := checkpoint.Checkpoint{Base: host.States, Setups: host.Setups, Include: s.Record.Include}
	for _, state := range host.States {
		first.States = append(first.States, asInGuest(state))
	}
	if err := s.Add(first, "cloned"); err != nil {
		return err
	}
	if err := s.KeepPacks(); err != nil {
		return err
	}
	return s.Install()
}

// asInGuest returns a state of the user's as a guest would report it. Remote-tracking branches go in but never come
// out, and an unfinished merge does not go in.
func asInGuest(state git.State) git.State {
	state = state.WithoutRemotes()
	state.Busy = false
	return state
}

// Share returns the share that this is the clone of.
func (c *Clone) Share() config.Share { return c.checkpoints.Record.Share }

// Status returns what the clone's record says now.
func (c *Clone) Status() Status { return c.checkpoints.Record.Status() }

// HasGuest reports whether a VM still has the clone. The checkpoints can outlive the VM and its share.
func (c *Clone) HasGuest() bool {
	_, _, err := guest.FindVM(c.checkpoints)
	return !errors.Is(err, guest.ErrGone)
}

// Nested returns the paths of the repositories that the guest has made inside the clone. Only their files come home.
func (c *Clone) Nested() []string {
	var names []string
	for _, state := range c.checkpoints.Latest.States {
		if state.Kind == git.Nested {
			names = append(names, state.Path)
		}
	}
	return names
}

// hostSnapshot returns the snapshot of the user's repository, and takes it the first time.
func (c *Clone) hostSnapshot() (*hoststate.Snapshot, error) {
	if c.snapshot == nil {
		snapshot, err := hoststate.Take(c.checkpoints)
		if err != nil {
			return nil, err
		}
		c.snapshot = snapshot
	}
	return c.snapshot, nil
}

// hostSnapshotForMerge is hostSnapshot, and also advances the base past what the user has merged by hand.
func (c *Clone) hostSnapshotForMerge() (*hoststate.Snapshot, error) {
	host, err := c.hostSnapshot()
	if err != nil {
		return nil, err
	}
	return host, publish.DetectMerge(c.checkpoints, host)
}
