package storagecmd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/report"
	"quoll/cli/internal/snapshot"
	"quoll/cli/internal/store/sparse"
	"quoll/cli/internal/vm"
)

func snapshotCommand() *cobra.Command {
	commands := []*cobra.Command{
		snapshotCreateCommand(), snapshotListCommand(), restoreCommand(), snapshotRemoveCommand(),
	}
	for _, cmd := range commands {
		cmd.ValidArgsFunction = cmdutil.VMNames
	}
	return cmdutil.Parent("snapshot", "Keep copies of a VM's disk, and go back to them", commands...)
}

// withSource gives act the VM that the first argument names, locked, and the other arguments.
func withSource(act func(ctx context.Context, source snapshot.Source, args []string) error) cmdutil.RunE {
	return cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		source, err := snapshot.Open(m, args[0])
		if err != nil {
			return err
		}
		defer source.Close()
		return exit.UntilSignal(func(ctx context.Context) error { return act(ctx, source, args[1:]) })
	})
}

func snapshotCreateCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "create NAME [SNAPSHOT]",
		Short:   "Keep a copy of a VM's disk as it is now, also while it runs, and print the snapshot's name",
		Example: "  quoll snapshot create dev before-upgrade",
		Args:    cmdutil.Takes(1, 2),
		RunE: withSource(func(ctx context.Context, source snapshot.Source, args []string) error {
			typed := ""
			if len(args) > 0 {
				typed = args[0]
			}
			name, err := source.Create(ctx, typed)
			if err != nil {
				return err
			}
			_, err = fmt.Println(name)
			return err
		}),
	}
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "restore NAME SNAPSHOT",
		Short:   "Put a VM's disk back as it was, and keep the present one as a snapshot; a VM that runs is restarted",
		Example: "  quoll snapshot restore dev before-upgrade",
		Args:    cmdutil.Destroys(2, 2),
	}
	discard := cmd.Flags().Bool("discard", false, "keep no snapshot of the disk that is replaced")
	cmd.RunE = withSource(func(ctx context.Context, source snapshot.Source, args []string) error {
		return source.Restore(ctx, args[0], !*discard)
	})
	return cmd
}

func snapshotRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME SNAPSHOT...",
		Short:   "Remove snapshots",
		Example: "  quoll snapshot rm dev before-upgrade",
		Args:    cmdutil.Destroys(2, cmdutil.Unlimited),
		RunE: withSource(func(_ context.Context, source snapshot.Source, names []string) error {
			return source.Remove(names)
		}),
	}
}

type listedSnapshot struct {
	VM        string    `json:"vm"`
	Name      string    `json:"name"`
	Created   time.Time `json:"created"`
	UsedBytes int64     `json:"used_bytes"`
}

func snapshotListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls [NAME]",
		Aliases: []string{"list"},
		Short:   "List the snapshots of one VM, or of all",
		Example: "  quoll snapshot ls dev",
		Args:    cmdutil.Takes(0, 1),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		vms, err := cmdutil.NamedOrAll(m, args)
		if err != nil {
			return err
		}
		var list []listedSnapshot
		var readErrs []error
		table := cmdutil.Table{{"VM", "SNAPSHOT", "CREATED", "USED"}}
		for _, v := range vms {
			snapshots, err := v.Snapshots()
			readErrs = append(readErrs, err)
			for _, s := range snapshots {
				used := sparse.Used(s.DiskPath)
				list = append(list, listedSnapshot{VM: v.Name, Name: s.Name, Created: s.Created, UsedBytes: used})
				table.Add(v.Name, s.Name, report.Time(s.Created), config.Size(used))
			}
		}
		return cmdutil.PrintList(*asJSON, list, table, errors.Join(readErrs...))
	})
	return cmd
}

func forkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "fork NAME NEW",
		Short:             "Make a VM with a copy of another's disk and settings, also while that runs",
		Example:           "  quoll fork dev second-try && quoll start second-try",
		Args:              cmdutil.Takes(2, 2),
		ValidArgsFunction: cmdutil.VMNames,
	}
	from := cmd.Flags().String("snapshot", "", "copy the disk of this `SNAPSHOT` instead")
	cmd.RunE = withSource(func(ctx context.Context, source snapshot.Source, args []string) error {
		return source.Fork(ctx, args[0], *from)
	})
	return cmd
}
