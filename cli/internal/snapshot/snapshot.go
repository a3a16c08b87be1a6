// Package snapshot copies a VM's disk: as a snapshot, as a fork, or as an image.
// It copies the bytes unread. Where files are needed, a guest reads them.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"

	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
)

// A Source is a kept VM whose update lock is held. It must be closed.
type Source struct {
	manager vm.Manager
	vm      store.VM
	record  store.Record
	lock    *os.File
}

// Open locks the VM of that name.
func Open(m vm.Manager, name string) (Source, error) {
	v, err := m.VM(name)
	if err != nil {
		return Source{}, err
	}
	lock, record, err := vm.LockRecord(v)
	if err != nil {
		return Source{}, err
	}
	source := Source{manager: m, vm: v, record: record, lock: lock}
	if record.Ephemeral {
		source.Close()
		return Source{}, vm.NotKept(name)
	}
	return source, nil
}

// Close releases the lock.
func (s Source) Close() {
	_ = s.lock.Close() // Nothing is written to a lock.
}

// Create keeps a copy of the disk as it is now. It returns the snapshot's name: the one given, or the next number.
func (s Source) Create(ctx context.Context, name string) (string, error) {
	name, err := s.add(ctx, name, s.liveDisk(ctx))
	if err != nil {
		return "", err
	}
	s.manager.NoteChange(s.vm.Name, s.record.ID, "snapshot create "+name)
	return name, nil
}

// Remove removes each of the snapshots that it can.
func (s Source) Remove(names []string) error {
	var errs []error
	for _, name := range names {
		errs = append(errs, s.vm.RemoveSnapshot(name))
	}
	return errors.Join(errs...)
}

// withClonesLocked runs work with every clone of the VM locked, so that each has the base that is on the disk.
func (s Source) withClonesLocked(ctx context.Context, work func([]*clone.Clone) error) error {
	var lockNext func(shares []config.Share, locked []*clone.Clone) error
	lockNext = func(shares []config.Share, locked []*clone.Clone) error {
		if len(shares) == 0 {
			return work(locked)
		}
		place := s.manager.Clone(s.vm.Name, shares[0].Key())
		err := s.manager.WithClone(ctx, place, func(c *clone.Clone) error {
			return lockNext(shares[1:], append(locked, c))
		})
		if errors.Is(err, clone.ErrNoClone) {
			return lockNext(shares[1:], locked)
		}
		return err
	}
	return lockNext(s.record.Settings.Clones(), nil)
}

// liveDisk copies the VM's disk. A guest that runs is asked to freeze it meanwhile.
func (s Source) liveDisk(ctx context.Context) store.DiskWriter {
	return func(disk *os.File) error {
		fill := store.CopyOf(ctx, s.vm.DiskPath())
		running, err := client.IfRunning(s.vm, func(store.RunState) error {
			if err := client.CheckNotPaused(s.vm); err != nil {
				return err
			}
			frozen, err := client.Freeze(ctx, s.vm)
			if err != nil {
				return hint.Wrap(fmt.Errorf("the guest did not freeze its disk: %w", err), "stop it first")
			}
			defer frozen.Close()
			return fill(disk)
		})
		if running {
			return err
		}
		// It may have stopped in the middle of a copy.
		if err := disk.Truncate(0); err != nil {
			return err
		}
		return fill(disk)
	}
}

func (s Source) add(ctx context.Context, name string, fill store.DiskWriter) (string, error) {
	err := s.withClonesLocked(ctx, func(clones []*clone.Clone) (err error) {
		name, err = s.vm.AddSnapshot(name, fill)
		if err != nil {
			return err
		}
		existing, _ := s.vm.Snapshots() // One that cannot be read cannot be restored.
		var errs []error
		for _, c := range clones {
			errs = append(errs, c.RecordSnapshot(name, existing))
		}
		return errors.Join(errs...)
	})
	return name, err
}
