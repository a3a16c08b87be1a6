package agentcmd

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/project"
	"quoll/cli/internal/report"
	"quoll/cli/internal/toolchain"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
)

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "init",
		Short:   "Write a commented quoll.toml, the settings of `quoll agent` in this folder",
		Example: "  quoll init",
		Args:    cmdutil.Takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			if err := project.WriteTemplate("."); err != nil {
				return err
			}
			report.Say("wrote " + project.FileName + ", which sets nothing until you edit it")
			return nil
		},
	}
}

func trustCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "trust",
		Short:   "Show what has changed in this folder's quoll.toml and dev container, and agree to it",
		Example: "  quoll trust",
		Args:    cmdutil.Takes(0, 0),
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "show the changes, and agree without being asked")
	devContainer := cmd.Flags().Bool("devcontainer", false, "cover devcontainer.json, even if it is not in use yet")
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, _ []string) error {
		dir, err := workdir.Real()
		if err != nil {
			return err
		}
		return exit.UntilSignal(func(ctx context.Context) error {
			trusted, err := configure.TrustedProject(ctx, m, dir, *yes)
			if err != nil {
				return err
			}
			if len(trusted.Lines()) == 0 {
				report.Say("no " + project.FileName + " in this folder sets anything")
			} else {
				report.Say(project.FileName + " is trusted as it is now")
			}
			isInUse := trusted.DevContainer == "true" || trusted.DevContainer == "" && toolchain.HasBeenTrusted(m, dir)
			if !*devContainer && !isInUse {
				return nil
			}
			return trustDevContainer(ctx, m, dir, *yes, *devContainer)
		})
	})
	return cmd
}

// trustDevContainer passes over a file that has gone, unless the user has asked for it.
func trustDevContainer(ctx context.Context, m vm.Manager, dir string, agreed, askedFor bool) error {
	source, err := toolchain.ReadSource(dir)
	if errors.Is(err, toolchain.ErrNoDevContainer) && !askedFor {
		return nil
	}
	if err != nil {
		return err
	}
	source.SayIgnored()
	if err := source.Trust(ctx, m, agreed); err != nil {
		return err
	}
	report.Say("the dev container is trusted as it is now")
	return nil
}
