// Package workcmd has the commands that act on the work which a VM holds for the user.
package workcmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/work"
	"quoll/internal/hint"
)

// Commands returns them in the order of the help.
func Commands() []*cobra.Command {
	commands := []*cobra.Command{diffCommand(), applyCommand(), discardCommand(), syncCommand(), undoCommand()}
	for _, cmd := range commands {
		cmd.ValidArgsFunction = cmdutil.VMNames
	}
	return commands
}

// withName gives act the first argument, or with none the name of the VM that holds changes to this directory.
func withName(act func(m vm.Manager, name string, rest []string) error) cmdutil.RunE {
	return withNameFrom(work.FindHere, act)
}

func withNameFrom(
	findHere func(vm.Manager) (string, error), act func(m vm.Manager, name string, rest []string) error,
) cmdutil.RunE {
	return cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return act(m, args[0], args[1:])
		}
		name, err := findHere(m)
		if err != nil {
			return err
		}
		return act(m, name, nil)
	})
}

// withHeld gives act that VM's work, with only the paths that the other arguments name.
func withHeld(act func(ctx context.Context, name string, held *work.Held) error) cmdutil.RunE {
	return withName(func(m vm.Manager, name string, selected []string) error {
		if err := work.CheckCanHold(m, name); err != nil {
			return err
		}
		held, err := work.Open(m, name, selected)
		if err != nil {
			return err
		}
		defer held.Close()
		return work.ExplainRefusal(exit.UntilSignal(func(ctx context.Context) error { return act(ctx, name, held) }))
	})
}

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff [NAME [PATH...]]",
		Short: "Show the work that waits in a VM's clones, reviews and held files",
		Example: "  quoll diff\n" +
			"  quoll diff dev --stat\n" +
			"  quoll diff dev src",
	}
	asJSON := cmdutil.JSONFlag(cmd)
	stat := cmd.Flags().Bool("stat", false, "show how much of each file has changed, and no patch")
	cmd.MarkFlagsMutuallyExclusive("json", "stat")
	cmd.RunE = withHeld(func(ctx context.Context, _ string, held *work.Held) error {
		if err := held.BeginDiff(ctx); err != nil {
			return err
		}
		switch {
		case *asJSON:
			return held.ShowJSON(ctx)
		case *stat:
			return held.ShowStat(ctx)
		default:
			return held.ShowPatches(ctx)
		}
	})
	return cmd
}

func applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply [NAME [PATH...]]",
		Short: "Bring a VM's commits and changes into your own folder",
		Long: "Bring a VM's commits and changes into your own folder.\n" +
			"Commits go on your branch, and the rest is merged with your files, whole or not at all. " +
			"With paths, only those files are changed.",
		Example: "  quoll apply\n" +
			"  quoll apply dev src README.md",
	}
	yes := cmd.Flags().BoolP("yes", "y", false,
		"do not show the changes and ask; if diff has shown them, they must still be the same")
	cmd.RunE = withHeld(func(ctx context.Context, _ string, held *work.Held) error { return held.Apply(ctx, *yes) })
	return cmd
}

func discardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "discard [NAME [PATH...]]",
		Short:   "Drop the work that waits in a VM's clones, reviews and held files",
		Example: "  quoll discard dev build",
		Args:    cmdutil.Destroys(0, cmdutil.Unlimited),
	}
	yes := cmdutil.YesFlag(cmd)
	cmd.RunE = withHeld(func(ctx context.Context, name string, held *work.Held) error {
		if cmd.Flags().NArg() == 0 && !prompt.Possible() && held.DiscardIsFinal() {
			return hint.Wrapf(errors.New("this cannot be undone, so with no terminal the VM must be named"),
				"run `quoll discard %s`", name)
		}
		return held.Discard(ctx, *yes)
	})
	return cmd
}

func syncCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "sync [NAME]",
		Short:   "Bring your newer commits and edits into a VM's clone",
		Example: "  quoll sync claude-project",
		Args:    cmdutil.Takes(0, 1),
	}
	switchBranch := cmd.Flags().Bool("switch", false,
		"move the clone, with the agent's work, to the branch that you are on")
	cmd.RunE = withName(func(m vm.Manager, name string, _ []string) error {
		err := exit.UntilSignal(func(ctx context.Context) error { return work.Sync(ctx, m, name, *switchBranch) })
		return work.ExplainRefusal(err)
	})
	return cmd
}

func undoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo [NAME] [--list] [--to N]",
		Short: "Take a VM's clone or rw share back to a checkpoint",
		Long: "Take a VM's clone or rw share back to a checkpoint, " +
			"by default to before the last run, exec or agent that changed it.\n" +
			"For a clone, your own folder is not changed. " +
			"For an rw share it is, except for what you have changed there since.",
		Example: "  quoll undo claude-project --list\n" +
			"  quoll undo claude-project --to 3",
		Args:                  cmdutil.Destroys(0, 1),
		DisableFlagsInUseLine: true,
	}
	list := cmd.Flags().Bool("list", false, "list the checkpoints")
	asJSON := cmdutil.JSONFlag(cmd)
	to := cmd.Flags().Int("to", 0, "go back to checkpoint `N`")
	yes := cmdutil.YesFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("list", "to")
	cmd.RunE = withNameFrom(work.FindToUndo, func(m vm.Manager, name string, _ []string) error {
		if *list {
			return listCheckpoints(m, name, *asJSON)
		}
		if *asJSON {
			return errors.New("--json goes with --list")
		}
		var number *int
		if cmd.Flags().Changed("to") {
			number = to
		}
		return exit.UntilSignal(func(ctx context.Context) error { return work.Undo(ctx, m, name, number, *yes) })
	})
	return cmd
}

func listCheckpoints(m vm.Manager, name string, asJSON bool) error {
	checkpoints, err := work.Checkpoints(m, name)
	if err != nil {
		return err
	}
	table := cmdutil.Table{{"N", "TIME", "MADE BY", "WORK", "FOLDER"}}
	for _, c := range checkpoints {
		table.Add(fmt.Sprint(c.Number), report.Time(c.Time), c.Reason, c.Work(), c.Share)
	}
	return cmdutil.PrintList(asJSON, checkpoints, table, nil)
}
