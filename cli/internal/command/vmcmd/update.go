package vmcmd

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
)

func updateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME [FLAGS] [-- CMD...]",
		Short: "Change a VM's settings",
		Long: "Change a VM's settings. Flags replace values and add to lists.\n" +
			"Grants, secrets and ports change at once, and the rest at the next start.",
		Example:               "  quoll update dev --memory 4G -p 3000 --unshare ~/old",
		ValidArgsFunction:     cmdutil.VMNames,
		DisableFlagsInUseLine: true,
	}
	flags := cmdutil.AddVMFlags(cmd)
	for _, undo := range config.Settings.UndoFlags() {
		cmd.Flags().StringArray(undo.Name, nil, undo.Usage)
	}
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		command, err := cmdutil.AfterDash(cmd, args, 1)
		if err != nil {
			return err
		}
		v, err := m.VM(args[0])
		if err != nil {
			return err
		}
		change := configure.Change{Options: flags.Options(), Removals: removals(cmd.Flags()), Command: command}
		pending, err := m.Update(v, describeUpdate(cmd.Flags()), func(old store.Record) (store.Record, error) {
			return configure.UpdatedRecord(cmd.Context(), m, old, change)
		})
		if len(pending) > 0 {
			report.Advise("a restart is needed for: "+strings.Join(pending, ", "),
				fmt.Sprintf("run `quoll stop %s && quoll start %[1]s`", v.Name))
		}
		return err
	})
	return cmd
}

func removals(set *pflag.FlagSet) setting.Removals {
	typed := setting.Removals{}
	for _, undo := range config.Settings.UndoFlags() {
		typed[undo.Key] = cmdutil.TypedValues(set.Lookup(undo.Name))
	}
	return typed
}

// describeUpdate words the flags for the journal. It leaves out variables, whose values the user may not want kept.
func describeUpdate(set *pflag.FlagSet) string {
	words := []string{"update"}
	set.Visit(func(flag *pflag.Flag) {
		words = append(words, "--"+flag.Name)
		if flag.Name != string(config.KeyEnv) {
			words = append(words, cmdutil.TypedValues(flag)...)
		}
	})
	return strings.Join(words, " ")
}
