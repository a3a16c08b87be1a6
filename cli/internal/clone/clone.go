// Package clone is the host's side of clone mode. It takes a user's repository into a guest, keeps checkpoints
// of what the guest makes of it, and brings that work home.
//
// Whatever a guest sends is read first by the one-shot fsd and then by a jailed git, which has only the
// checkpoints and a scratch repository. The user's repository gets objects that the jailed git has packed again.
package clone

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
)

// lockTimeout is how long a command waits for another's operation on the same clone.
const lockTimeout = 30 * time.Minute

// A Host is the state and the installation that clones use.
type Host struct {
	Home   *store.Home
	Worker boot.Worker
}

// A Clone is one share's checkpoints, locked for one operation.
type Clone struct {
	Host
	Name string

	ctx context.Context
	// root is its directory, which holds recordName, checkpoints/, objects/ and during an apply journalName.
	root   string
	record record
	latest checkpoint

	// These are made when they are first needed, and last for the operation.
	scratch       string
	removeScratch func()
	work          *workspace
	surveyed      *survey
}

// With runs an operation on a clone, after finishing any apply that was cut off. It fails with ErrNoClone if there is none.
func (h Host) With(ctx context.Context, place store.Clone, operation func(*Clone) error) error {
	lock, err := place.Lock(ctx, lockTimeout)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNoClone
	} else if err != nil {
		return err
	}
	defer lock.Close()
	c := &Clone{Host: h, Name: place.Name, ctx: ctx, root: place.Path()}
	defer c.close()
	if c.record, err = store.Load[record](c.path(recordName), version); err != nil {
		return err
	}
	if err := c.resumeApply(); err != nil {
		return err
	}
	if c.latest, err = c.load(c.record.last().Number); err != nil {
		return err
	}
	if _, record, err := c.findVM(); err == nil {
		c.record.follow(record.Settings)
	}
	return operation(c)
}

// ErrNoClone means that a share's VM has never been started, or that its checkpoints have been removed.
var ErrNoClone = errors.New("the clone has not been made")

// Create takes the first snapshot of a share's repository, unless the VM has one.
func (h Host) Create(ctx context.Context, name string, vm store.Record, share config.Share) error {
	return h.create(ctx, h.Home.Clone(name, share.Key()), record{VMID: vm.ID, Share: share, ForAgent: vm.Agent != nil}, vm.Settings)
}

func (h Host) create(ctx context.Context, place store.Clone, r record, settings config.Spec) error {
	if _, err := os.Stat(place.Path()); err == nil {
		return nil
	}
	if err := Check(ctx, r.Share.Host); err != nil {
		return err
	}
	c := &Clone{Host: h, Name: place.Name, ctx: ctx, record: r}
	defer c.close()
	c.record.Version = version
	c.record.follow(settings)
	var err error
	if c.root, err = c.scratchDir("new"); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(c.path("objects/pack"), 0o700), os.Mkdir(c.path("checkpoints"), 0o700)); err != nil {
		return err
	}
	host, err := c.survey()
	if err != nil {
		return err
	}
	c.record.noteSurvey(host)
	first := checkpoint{Base: host.states, Setups: host.setups, Include: c.record.Include}
	for _, state := range host.states {
		first.States = append(first.States, withoutRemotes(state))
	}
	if err := c.add(first, "cloned"); err != nil {
		return err
	}
	if err := c.keepPacks(); err != nil {
		return err
	}
	return place.Commit(c.root)
}

func (c *Clone) path(names ...string) string { return filepath.Join(c.root, filepath.Join(names...)) }

// scratchDir returns a directory that lasts for the operation.
func (c *Clone) scratchDir(name string) (_ string, err error) {
	if c.scratch == "" {
		if c.scratch, c.removeScratch, err = c.Home.Scratch(); err != nil {
			return "", err
		}
	}
	dir := filepath.Join(c.scratch, name)
	return dir, os.MkdirAll(dir, 0o700)
}

func (c *Clone) close() {
	if c.removeScratch != nil {
		c.removeScratch()
	}
}

// Share returns the share that the clone is of.
func (c *Clone) Share() config.Share { return c.record.Share }

// ErrNoGuest means that the VM has gone, or no longer has the share.
var ErrNoGuest = errors.New("its VM has gone, or no longer has that clone")

// findVM returns the VM whose guest has the clone, or will have when it is started.
func (c *Clone) findVM() (store.VM, store.Record, error) {
	vm, err := c.Home.VM(c.Name)
	if errors.Is(err, store.ErrNoVM) {
		return vm, store.Record{}, ErrNoGuest
	} else if err != nil {
		return vm, store.Record{}, err
	}
	record, err := vm.InForce()
	if err == nil && (record.ID != c.record.VMID || !slices.Contains(record.Settings.Shares, c.record.Share)) {
		err = ErrNoGuest
	}
	return vm, record, err
}

// HasGuest reports whether a VM still has the clone.
func (c *Clone) HasGuest() bool {
	_, _, err := c.findVM()
	return !errors.Is(err, ErrNoGuest)
}

// ResumeAll finishes every apply that was cut off, unless another command is at work on its clone.
func (h Host) ResumeAll(ctx context.Context) (errs []error) {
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
