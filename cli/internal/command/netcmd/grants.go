// Package netcmd has the commands that change what a VM can reach, and those that store keys.
package netcmd

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/approval"
	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
)

// Commands returns them in the order of the help.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		allowCommand(), revokeCommand(), approveCommand(),
		secretCommand(), loginCommand(), logoutCommand(), renewerCommand(),
	}
}

func allowCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "allow NAME GRANT...",
		Short:             "Let a VM reach more, at once and from now on",
		Example:           "  quoll allow dev example.com @github",
		Args:              cmdutil.Takes(2, cmdutil.Unlimited),
		ValidArgsFunction: cmdutil.VMNames,
		RunE:              withGrants(configure.Allow),
	}
}

func revokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "revoke NAME GRANT...",
		Short:             "Take grants away, and close the connections that they allowed",
		Example:           "  quoll revoke dev example.com",
		Args:              cmdutil.Takes(2, cmdutil.Unlimited),
		ValidArgsFunction: cmdutil.VMNames,
		RunE:              withGrants(configure.Revoke),
	}
}

func withGrants(change func(context.Context, vm.Manager, store.VM, []string) error) cmdutil.RunE {
	return cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		v, err := m.VM(args[0])
		if err != nil {
			return err
		}
		return change(cmd.Context(), m, v, args[1:])
	})
}

func approveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve NAME [TARGET once|always|no|never]",
		Short: "Answer the connections that a VM with --ask holds",
		Long: "Answer the connections that a VM with --ask holds. " +
			"With only a NAME, it puts each question to you as it comes.\n" +
			"once and no are for the connections that wait now. " +
			"always is `quoll allow`, and never refuses without asking from then on.",
		Example: "  quoll approve dev\n" +
			"  quoll approve dev --list\n" +
			"  quoll approve dev example.com:443 once",
		Args:              cmdutil.Takes(1, 3),
		ValidArgsFunction: cmdutil.VMNames,
	}
	list := cmd.Flags().Bool("list", false, "print the questions that wait")
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		onlyList := *list || *asJSON
		hasAnswer := len(args) == 3
		if len(args) == 2 || hasAnswer && onlyList {
			return cmdutil.UsageError(cmd)
		}
		approver, err := approval.Open(m, args[0])
		if err != nil {
			return err
		}
		switch {
		case onlyList:
			return listQuestions(approver, *asJSON)
		case hasAnswer:
			return exit.UntilSignal(func(ctx context.Context) error { return approver.Answer(ctx, args[1], args[2]) })
		default:
			return exit.UntilSignal(approver.AskEach)
		}
	})
	return cmd
}

func listQuestions(approver approval.Approver, asJSON bool) error {
	waiting, err := approver.Waiting()
	table := cmdutil.Table{{"TARGET", "TIME LEFT", ""}}
	for _, q := range waiting {
		table.Add(q.Target, time.Until(q.Expires).Round(time.Second).String(), q.Warning())
	}
	return cmdutil.PrintList(asJSON, waiting, table, err)
}
