package command

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/kernels"
	"quoll/cli/internal/report"
)

func kernelCommand() *cobra.Command {
	return group("kernel", "Choose the kernel that guests boot",
		kernelImportCommand(), kernelUpdateCommand(), kernelListCommand(), kernelRemoveCommand())
}

func kernelImportCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "import PATH",
		Short:   "Boot VMs with the kernel in a Debian package, in a folder with boot/ and lib/modules/, or in a file",
		Example: "  quoll kernel import linux-image-6.12.57-cloud-amd64.deb",
		Args:    takes(1, 1),
		RunE: withHome(func(home home, _ *cobra.Command, args []string) error {
			release, err := kernels.Import(context.Background(), home.Home, home.limits, args[0])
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
		Args:    takes(0, 0),
		RunE: withHome(func(home home, _ *cobra.Command, _ []string) error {
			return interruptible(attach.Signals(), func(ctx context.Context) error {
				release, updated, err := kernels.Update(ctx, home.Home, home.limits)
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
		Short:   "List kernels, and mark the one that VMs boot",
		Example: "  quoll kernel ls",
		Args:    takes(0, 0),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = withHome(func(home home, _ *cobra.Command, _ []string) error {
		list, err := kernels.List(home.Home)
		rows := [][]string{{"RELEASE", "SOURCE", "CURRENT"}}
		for _, k := range list {
			current := ""
			if k.Current {
				current = "yes"
			}
			rows = append(rows, []string{k.Release, string(k.Source), current})
		}
		return printList(*asJSON, list, rows, err)
	})
	return cmd
}

func kernelRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm",
		Short:   "Go back to the installation's kernel",
		Example: "  quoll kernel rm",
		Args:    destroys(0, 0),
		RunE: withHome(func(home home, _ *cobra.Command, _ []string) error {
			return kernels.Remove(home.Home)
		}),
	}
}
