package command

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
)

func forkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "fork NAME NEW", Args: takes(2, 2), Example: "  quoll fork dev second-try && quoll start second-try",
		Short: "Make a VM with a copy of another's disk and settings, also while that runs",
	}
	from := cmd.Flags().String("snapshot", "", "copy the disk of this `SNAPSHOT` instead")
	cmd.RunE = withKeptVM(func(ctx context.Context, home home, vm store.VM, record store.Record, args []string) error {
		name, fill := args[0], diskNow(ctx, vm)
		if *from != "" {
			snapshot, err := vm.Snapshot(*from)
			if fill = store.CopyOf(ctx, snapshot.DiskPath); err != nil {
				return err
			}
		}
		record, remarks := forked(record)
		if err := cmp.Or(home.checkName(name), home.checkUsable(record.Settings)); err != nil {
			return err
		}
		disks := home.Disks() // The image must stay, even if the first VM is removed meanwhile.
		defer disks.Close()
		if err := disks.Hold(); err != nil {
			return err
		}
		err := home.copyingDisk(ctx, vm, record, func(clones []*clone.Clone) error {
			claim, err := home.Create(name, record, func(path string) error {
				disk, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
				if err != nil {
					return err
				}
				err = cmp.Or(fill(disk), disk.Close())
				for i := 0; i < len(clones) && err == nil; i++ {
					err = clones[i].Fork(name, record.ID, *from)
				}
				return err
			})
			if err == nil {
				claim.Release()
			}
			return err
		})
		if err != nil {
			return err
		}
		home.note(name, record.ID, audit.Event{Kind: audit.EventChange, Reason: strings.TrimSpace("fork " + vm.Name + " " + *from)})
		for _, remark := range remarks {
			report.Say(remark)
		}
		return nil
	})
	return cmd
}

// forked gives up what two VMs cannot both have, and says so.
func forked(record store.Record) (_ store.Record, remarks []string) {
	record.Ancestor, record.ID, record.Created = cmp.Or(record.Ancestor, record.ID), newID(), time.Now().UTC()
	record.CopyOut = nil
	s := &record.Settings
	for i, port := range s.Publish {
		if port.Host != 0 {
			s.Publish[i].Host = 0
			remarks = append(remarks, fmt.Sprintf("the fork publishes its port %d at one that it picks when it starts", port.Guest))
		}
	}
	s.Publish = config.Union([]config.Port{}, s.Publish...)
	s.Volumes = slices.DeleteFunc(s.Volumes, func(v config.Volume) bool {
		if !v.ReadOnly {
			remarks = append(remarks, fmt.Sprintf("the fork lacks the volume %s, which can have only one writer", v.Name))
		}
		return !v.ReadOnly
	})
	for _, share := range s.Shares {
		if share.Writable() {
			remarks = append(remarks, fmt.Sprintf("warning: both VMs write in %s\nhint: to keep their work apart, share it in review mode", share.Host))
		} else if share.Mode == config.Review {
			remarks = append(remarks, fmt.Sprintf("the fork starts with no changes to %s", share.Host))
		}
	}
	return record, remarks
}
