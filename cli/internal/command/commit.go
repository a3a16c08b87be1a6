package command

import (
	"context"
	"io"
	"time"

	"quoll/cli/internal/client"
	"quoll/cli/internal/images"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/transfer"
)

// commit has a guest read the disk, since the host never looks inside one.
func commit(ctx context.Context, home home, maker images.Maker, args []string) error {
	vm, record, err := find(home, args[0])
	if err != nil {
		return err
	}
	reader := transfer.Copier{VM: vm}
	if !vm.Supervised() {
		var e ephemeral
		defer e.end()
		if err := e.borrow(ctx, home, vm, record); err != nil {
			return err
		}
		defer func() { warn(e.shutDown(nil, false)) }()
		reader.VM = e.Claim.VM
	}
	return maker.Stream(ctx, store.Image{Name: args[1], Config: record.ImageConfig}, func(ctx context.Context, to io.Writer) error {
		bar := report.NewProgress()
		defer bar.End()
		return reader.PackRoot(ctx, io.MultiWriter(to, bar))
	})
}

// borrow boots a stopped VM's disk with none of its shares, grants, keys or volumes, and without its command.
func (e *ephemeral) borrow(ctx context.Context, home home, vm store.VM, kept store.Record) (err error) {
	lender, err := vm.Claim(client.StopTime)
	if err != nil {
		return err
	}
	defer lender.Release() // The hypervisor keeps up the lock on the disk.
	record := store.Record{ID: newID(), Created: time.Now().UTC(), Ephemeral: true, ImageDigest: kept.ImageDigest, Settings: home.limits.Defaults()}
	s := &record.Settings
	s.Image, s.Hypervisor, s.Accel, s.MemoryBytes, s.DiskBytes = kept.Settings.Image, kept.Settings.Hypervisor, kept.Settings.Accel, kept.Settings.MemoryBytes, 0
	if e.Machine, err = home.machine(record); err != nil {
		return err
	}
	if e.Claim, err = home.Create("commit-"+record.ID[:8], record, func(string) error { return nil }); err != nil {
		return err
	}
	e.Claim.CloseDisk()
	e.Claim.HeldDisk = lender.HeldDisk
	return e.start(ctx)
}
