// Package cmdutil has what the commands share: checks of arguments, common flags, and printing.
package cmdutil

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/exit"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/work"
	"quoll/internal/hint"
)

// Release is the version that quoll reports.
const Release = "0.1.0"

// A RunE is the body of a cobra command.
type RunE = func(cmd *cobra.Command, args []string) error

// WithManager opens the user's state for a command, and first tidies what earlier commands have left.
// It fails if limits.toml is malformed.
func WithManager(run func(m vm.Manager, cmd *cobra.Command, args []string) error) RunE {
	return func(cmd *cobra.Command, args []string) error {
		hostLimits, err := limits.Load()
		if err != nil {
			return err
		}
		home, err := store.Open()
		if err != nil {
			return err
		}
		m := vm.Manager{Home: home, Limits: hostLimits}
		m.ExpireJournals(hostLimits.JournalLife())
		work.Sweep(m)
		return run(m, cmd, args)
	}
}

// ForEach is WithManager for a command that acts on each of its arguments, as EachName does.
func ForEach(act func(m vm.Manager, name string) error) RunE {
	return WithManager(func(m vm.Manager, _ *cobra.Command, names []string) error {
		return EachName(names, func(name string) error { return act(m, name) })
	})
}

// EachName acts on every name, and prints each failure. Only a signal stops it.
func EachName(names []string, act func(name string) error) error {
	var result error
	for _, name := range names {
		err := act(name)
		if exit.IsStatus(err) {
			return err
		}
		if err != nil {
			PrintError(err)
			result = exit.Failed
		}
	}
	return result
}

// Parent returns a command that only has others under it. Its examples are the first of each of theirs.
func Parent(name, summary string, commands ...*cobra.Command) *cobra.Command {
	var examples []string
	for _, child := range commands {
		first, _, _ := strings.Cut(child.Example, "\n")
		examples = append(examples, first)
	}
	cmd := &cobra.Command{
		Use:     name,
		Short:   summary,
		Example: strings.Join(examples, "\n"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			err := fmt.Errorf("unknown command %q for %q", args[0], cmd.CommandPath())
			return hint.Wrapf(err, "see `%s --help`", cmd.CommandPath())
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}
