package vm

import (
	"context"
	"fmt"
	"os"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
)

// An Ephemeral is a running VM that lasts no longer than this process. It must be ended.
type Ephemeral struct {
	VM     store.VM
	Record store.Record

	instance   boot.Instance
	supervisor *boot.Supervisor
}

// Launch makes an ephemeral VM and starts it. If that fails, nothing is left of it.
func (m Manager) Launch(ctx context.Context, name string, record store.Record) (_ *Ephemeral, err error) {
	record.Ephemeral = true
	instance, err := m.createLocked(ctx, name, record)
	if err != nil {
		return nil, err
	}
	e := newEphemeral(instance)
	defer func() {
		if err != nil {
			e.End()
		}
	}()
	if err := m.prepareClones(ctx, instance.RunLock, instance.Record); err != nil {
		return nil, err
	}
	if err := e.start(ctx); err != nil {
		return nil, err
	}
	if err := m.EachClone(ctx, name, record.Settings, (*clone.Clone).CheckOut); err != nil {
		return nil, err
	}
	return e, nil
}

// LaunchOnDisk boots a stopped VM's disk with none of its shares, grants, keys or volumes, and without its command.
func (m Manager) LaunchOnDisk(ctx context.Context, owner store.VM, owners store.Record) (*Ephemeral, error) {
	ownersLock, err := owner.LockRun(client.StopTimeout)
	if err != nil {
		return nil, err
	}
	defer ownersLock.Release() // The hypervisor inherits the lock on the disk.

	s := m.Limits.Defaults()
	s.Image = owners.Settings.Image
	s.Hypervisor = owners.Settings.Hypervisor
	s.Accel = owners.Settings.Accel
	s.MemoryBytes = owners.Settings.MemoryBytes
	s.DiskBytes = 0
	record := NewRecord(s)
	record.Ephemeral = true
	record.ImageDigest = owners.ImageDigest

	instance, err := m.Instance(record)
	if err != nil {
		return nil, err
	}
	instance.RunLock, err = m.Home.Create("commit-"+record.ID[:8], record, leaveEmpty)
	if err != nil {
		return nil, err
	}
	instance.RunLock.CloseDisk()
	instance.RunLock.LockedDisk = ownersLock.LockedDisk
	e := newEphemeral(instance)
	if err := e.start(ctx); err != nil {
		e.End()
		return nil, err
	}
	return e, nil
}

func newEphemeral(instance boot.Instance) *Ephemeral {
	return &Ephemeral{VM: instance.RunLock.VM, Record: instance.Record, instance: instance}
}

func (e *Ephemeral) start(ctx context.Context) error {
	supervisor, err := e.instance.Start(ctx)
	if err != nil {
		return fmt.Errorf("cannot start the VM: %w", err)
	}
	e.supervisor = supervisor
	e.instance.RunLock.Release() // From here on the supervisor's locks alone say whether the VM is running.
	return nil
}

// ShutDown stops the guest in good order, for one that writes a disk which outlives it. A signal cuts that short.
// With waitIfPaused, it waits for the user to make room on a full disk.
func (e *Ephemeral) ShutDown(signals <-chan os.Signal, waitIfPaused bool) error {
	if !e.VM.Supervised() {
		return nil
	}
	err := exit.Interruptible(signals, func(ctx context.Context) error {
		err := shutDown(ctx, e.VM)
		if waitIfPaused && client.IsPaused(err) {
			report.Say(err.Error())
		}
		for waitIfPaused && client.IsPaused(err) {
			err = shutDown(ctx, e.VM)
		}
		return err
	})
	if err == nil {
		return nil
	}
	if exit.IsStatus(err) {
		err = errInterrupted
	}
	if _, stopErr := client.Stop(e.VM, true); stopErr != nil {
		return stopErr
	}
	places := persistentMounts(e.Record.Settings)
	if len(places) == 0 {
		places = []string{"its disk"}
	}
	return &flushError{vm: e.VM.Name, places: places, cause: err}
}

// Flush stops the guest once what it has written to its shares and volumes is safe. result is how its command ended.
func (e *Ephemeral) Flush(signals <-chan os.Signal, result attach.Result) error {
	if len(persistentMounts(e.Record.Settings)) == 0 {
		return nil
	}
	if e.Record.Settings.WritesVolume() && !result.GaveUp {
		return e.ShutDown(signals, signals != nil && !result.TimedOut)
	}
	return powerOff(signals, e.VM, false)
}

// Keep turns the VM into a kept one, with that record, so that End leaves its disk.
func (e *Ephemeral) Keep(record store.Record) error {
	disks := e.instance.Home.NewBatch()
	defer disks.Close()
	if record.ImageDigest == "" {
		base, _ := storeBaseImage(disks, e.instance.Install) // With no room for a copy, the VM works until an upgrade.
		record.ImageDigest = base.Digest
	}
	return e.VM.Keep(record)
}

// End kills the VM if it still runs, and removes it.
func (e *Ephemeral) End() {
	if e.supervisor != nil {
		e.supervisor.End()
	}
	e.instance.RunLock.Release()
	_ = e.instance.Home.Sweep() // If that fails, the next command does it.
}
