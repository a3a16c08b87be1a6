package vm

import (
	"context"
	"errors"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/store"
	"quoll/cli/internal/trace"
)

// CheckUsable spares the user a VM that could never start. Start checks all of it again.
func (m Manager) CheckUsable(s config.Spec) error {
	if err := m.Limits.Check(s); err != nil {
		return err
	}
	for _, share := range s.Shares {
		if err := m.checkShare(share); err != nil {
			return err
		}
	}
	for _, volume := range s.Volumes {
		if _, err := m.Volume(volume.Name); err != nil {
			return err
		}
	}
	return nil
}

func (m Manager) checkShare(share config.Share) error {
	dir, err := boot.OpenShare(m.Home, share)
	if err != nil {
		return err
	}
	defer dir.Close()
	if share.Mode == config.Clone {
		return clone.Check(context.Background(), share.Host)
	}
	return nil
}

// CheckNameFree spares the user the work of making a VM under a name that is taken or malformed.
func (m Manager) CheckNameFree(name string) error {
	_, err := m.VM(name)
	if err == nil {
		return store.NameTaken(name)
	}
	if !errors.Is(err, store.ErrNoVM) {
		return err
	}
	return m.CheckNoReview(name)
}

// Create makes a VM that keeps its disk, without starting it. It pulls the image if that is not stored.
// The record that it returns names the image's disk.
func (m Manager) Create(ctx context.Context, name string, record store.Record) (store.VM, store.Record, error) {
	instance, err := m.createLocked(ctx, name, record)
	if err != nil {
		return store.VM{}, record, err
	}
	defer instance.RunLock.Release()
	return instance.RunLock.VM, instance.Record, nil
}

// createLocked returns with the new VM's run lock held.
func (m Manager) createLocked(ctx context.Context, name string, record store.Record) (boot.Instance, error) {
	if err := m.CheckNameFree(name); err != nil {
		return boot.Instance{}, err
	}
	if err := m.CheckUsable(record.Settings); err != nil {
		return boot.Instance{}, err
	}
	instance, err := m.Instance(record)
	if err != nil {
		return instance, err
	}
	disks := m.NewBatch()
	defer disks.Close()
	if record.ImageDigest == "" {
		image, err := m.imageFor(ctx, disks, record, instance.Install)
		if err != nil {
			return instance, err
		}
		instance.Record.ImageDigest = image.Digest
		instance.Record.ImageConfig = image.Config
	}
	trace.Mark("settings and image found")
	if record.Ephemeral && len(record.CopyOut) == 0 {
		// Nothing could use such a VM if a crash left it without a file system.
		instance.FillsDisk = true
		instance.RunLock, err = m.Home.Create(name, instance.Record, leaveEmpty)
		return instance, err
	}
	const mayBeKept = true
	format := func(path string) error { return hosttool.FormatDisk(ctx, path, mayBeKept) }
	instance.RunLock, err = m.Home.Create(name, instance.Record, format)
	trace.Mark("disk made")
	return instance, err
}

func leaveEmpty(string) error { return nil }
