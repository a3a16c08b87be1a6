package storagecmd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/sparse"
	"quoll/cli/internal/vm"
)

func volumeCommand() *cobra.Command {
	return cmdutil.Parent("volume", "Keep disks that outlive VMs",
		volumeCreateCommand(), volumeListCommand(), volumeRemoveCommand())
}

func volumeCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Make an empty volume",
		Example: "  quoll volume create cache && quoll run --volume cache:/root/.cache -- make",
		Args:    cmdutil.Takes(1, 1),
	}
	typedSize := cmd.Flags().String("size", "", "the `SIZE` that it may grow to (default 20G)")
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		size := m.Limits.Defaults().DiskBytes
		if *typedSize != "" {
			var err error
			size, err = config.ParseDisk(*typedSize)
			if err != nil {
				return fmt.Errorf("--size: %w", err)
			}
		}
		if err := m.Limits.CheckVolume(args[0], size); err != nil {
			return err
		}
		return exit.UntilSignal(func(ctx context.Context) error {
			format := func(path string) error { return hosttool.FormatDisk(ctx, path, true) }
			return m.CreateVolume(args[0], size, format)
		})
	})
	return cmd
}

type listedVolume struct {
	Name      string    `json:"name"`
	Bytes     int64     `json:"bytes"`
	UsedBytes int64     `json:"used_bytes"`
	Created   time.Time `json:"created"`
	UsedBy    []string  `json:"used_by"`
}

func volumeListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List volumes",
		Example: "  quoll volume ls",
		Args:    cmdutil.Takes(0, 0),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, _ []string) error {
		volumes, readErr := m.Volumes()
		var list []listedVolume
		table := cmdutil.Table{{"NAME", "SIZE", "USED", "CREATED", "USED BY"}}
		for _, v := range volumes {
			users, _ := m.VolumeUsers(v.Name)
			used := sparse.Used(m.VolumePath(v.Name))
			list = append(list, listedVolume{
				Name:      v.Name,
				Bytes:     v.Bytes,
				UsedBytes: used,
				Created:   v.Created,
				UsedBy:    append([]string{}, users...),
			})
			table.Add(v.Name, config.Size(v.Bytes), config.Size(used), report.Time(v.Created),
				strings.Join(users, ", "))
		}
		return cmdutil.PrintList(*asJSON, list, table, readErr)
	})
	return cmd
}

func volumeRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME...",
		Short:   "Remove volumes that no VM has, and their data",
		Example: "  quoll volume rm cache",
		Args:    cmdutil.Destroys(1, cmdutil.Unlimited),
		RunE:    cmdutil.ForEach(vm.Manager.RemoveVolume),
	}
}
