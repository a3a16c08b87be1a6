package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
)

// Fork makes a VM with the source's settings and a copy of its disk, or of that snapshot if one is named.
func (s Source) Fork(ctx context.Context, name, snapshotName string) error {
	fill := s.liveDisk(ctx)
	if snapshotName != "" {
		snapshot, err := s.vm.Snapshot(snapshotName)
		if err != nil {
			return err
		}
		fill = store.CopyOf(ctx, snapshot.DiskPath)
	}
	record := forkedRecord(s.record)
	if err := s.manager.CheckNameFree(name); err != nil {
		return err
	}
	if err := s.manager.CheckUsable(record.Settings); err != nil {
		return err
	}
	disks := s.manager.NewBatch()
	defer disks.Close()
	// The image must stay, even if the source is removed meanwhile.
	if err := disks.Hold(); err != nil {
		return err
	}
	err := s.withClonesLocked(ctx, func(clones []*clone.Clone) error {
		lock, err := s.manager.Home.Create(name, record, func(diskPath string) error {
			if err := overwrite(diskPath, fill); err != nil {
				return err
			}
			for _, c := range clones {
				if err := c.Fork(name, record.ID, snapshotName); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		lock.Release()
		return nil
	})
	if err != nil {
		return err
	}
	s.manager.NoteChange(name, record.ID, strings.TrimSpace("fork "+s.vm.Name+" "+snapshotName))
	sayHowForkDiffers(s.record.Settings)
	return nil
}

func overwrite(path string, fill store.DiskWriter) error {
	disk, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	if err := fill(disk); err != nil {
		_ = disk.Close() // It is thrown away.
		return err
	}
	return disk.Close()
}

// forkedRecord gives up what two VMs cannot both have: fixed ports on the host, and writable volumes.
func forkedRecord(record store.Record) store.Record {
	record.Ancestor = cmp.Or(record.Ancestor, record.ID)
	record.ID = vm.NewID()
	record.Created = time.Now().UTC()
	record.CopyOut = nil

	ports := []config.Port{}
	for _, port := range record.Settings.Publish {
		port.Host = 0
		ports = config.Union(ports, port)
	}
	record.Settings.Publish = ports
	isWritable := func(volume config.Volume) bool { return !volume.ReadOnly }
	record.Settings.Volumes = slices.DeleteFunc(slices.Clone(record.Settings.Volumes), isWritable)
	return record
}

func sayHowForkDiffers(source config.Spec) {
	for _, port := range source.Publish {
		if port.Host != 0 {
			report.Say(fmt.Sprintf("the fork publishes its port %d at one that it picks when it starts", port.Guest))
		}
	}
	for _, volume := range source.Volumes {
		if !volume.ReadOnly {
			report.Say(fmt.Sprintf("the fork lacks the volume %s, which can have only one writer", volume.Name))
		}
	}
	for _, share := range source.Shares {
		if share.Writable() {
			report.Advise("warning: both VMs write in "+share.Host, "to keep their work apart, share it in review mode")
		} else if share.Mode == config.Review {
			report.Say("the fork starts with no changes to " + share.Host)
		}
	}
}
