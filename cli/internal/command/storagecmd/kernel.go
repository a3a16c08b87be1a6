package storagecmd

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/kernels"
	"quoll/cli/internal/report"
	"quoll/cli/internal/vm"
)

func kernelCommand() *cobra.Command {
	return cmdutil.Parent("kernel", "Choose the kernel that guests boot",
		kernelImportCommand(), kernelUpdateCommand(), kernelListCommand(), kernelRemoveCommand())
}

func kernelImportCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "import PATH",
		Short:   "Boot VMs with the kernel in a Debian package, in a folder with boot/ and lib/modules/, or in a file",
		Example: "  quoll kernel import linux-image-6.12.57-cloud-amd64.deb",
		Args:    cmdutil.Takes(1, 1),
		RunE: cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
			release, err := kernels.Import(context.Background(), m.Home, m.Limits, args[0])
			if err != nil {
				return fmt.Errorf("cannot import %s: %w", args[0], err)
			}
			reportNewKernel(release)
			return nil
		}),
	}
}

func kernelUpdateCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "update",
		Short:   "Fetch the distribution's newest kernel with apt, without root",
		Example: "  quoll kernel update",
		Args:    cmdutil.Takes(0, 0),
		RunE: cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, _ []string) error {
			return exit.UntilSignal(func(ctx context.Context) error {
				release, updated, err := kernels.Update(ctx, m.Home, m.Limits)
				if err != nil {
					return err
				}
				if updated {
					reportNewKernel(release)
				} else {
					report.Say(release + " is up to date")
				}
				return nil
			})
		}),
	}
}

func reportNewKernel(release string) {
	report.Say(fmt.Sprintf("each VM boots %s from its next start", release))
}

func kernelListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List kernels, and mark the one that VMs boot",
		Example: "  quoll kernel ls",
		Args:    cmdutil.Takes(0, 0),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, _ []string) error {
		list, err := kernels.List(m.Home)
		table := cmdutil.Table{{"RELEASE", "SOURCE", "CURRENT"}}
		for _, k := range list {
			current := ""
			if k.Current {
				current = "yes"
			}
			table.Add(k.Release, string(k.Source), current)
		}
		return cmdutil.PrintList(*asJSON, list, table, err)
	})
	return cmd
}

func kernelRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm",
		Short:   "Go back to the installation's kernel",
		Example: "  quoll kernel rm",
		Args:    cmdutil.Destroys(0, 0),
		RunE: cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, _ []string) error {
			return kernels.Remove(m.Home)
		}),
	}
}
