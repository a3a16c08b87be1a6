package cmdutil

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
)

// Unlimited as the most arguments means any number.
const Unlimited = -1

// FlagAdvice is the annotation with a command's own hint for a flag that it does not take.
const FlagAdvice = "flag-advice"

// UsageError shows how a command is written.
func UsageError(cmd *cobra.Command) error { return fmt.Errorf("usage: %s", cmd.UseLine()) }

// Takes requires from least to most arguments.
func Takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most != Unlimited && len(args) > most {
			return UsageError(cmd)
		}
		return nil
	}
}

// Destroys is Takes for a command that destroys something.
// It also refuses what a script's empty variable leaves behind, before anything has been done.
func Destroys(least, most int) cobra.PositionalArgs {
	const advice = "if a script ran this, one of its variables may be empty"
	return func(cmd *cobra.Command, args []string) error {
		for i, arg := range args {
			if strings.TrimSpace(arg) == "" {
				return hint.Wrap(fmt.Errorf("argument %d is empty, so nothing was done", i+1), advice)
			}
		}
		if cmd.ArgsLenAtDash() == len(args) {
			return hint.New("nothing follows --, so nothing was done", advice)
		}
		if value, isSet := os.LookupEnv("QUOLL_HOME"); isSet && value == "" {
			return hint.New("QUOLL_HOME is set and empty, so nothing was done", "unset it to act on your usual VMs")
		}
		return Takes(least, most)(cmd, args)
	}
}

// AfterDash returns the guest's command, which must follow that many arguments and then "--".
func AfterDash(cmd *cobra.Command, args []string, before int) ([]string, error) {
	dash := cmd.ArgsLenAtDash()
	if len(args) < before || dash >= 0 && dash < before {
		return nil, UsageError(cmd)
	}
	if len(args) > before && dash != before {
		return nil, hint.Wrapf(fmt.Errorf("unexpected argument %q", args[before]),
			"for an image, write --image %s; for a command, put -- before it", args[before])
	}
	return args[before:], nil
}

// VMNames has a shell complete the names of the user's VMs.
func VMNames(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	home, err := store.Open()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	vms, _ := home.VMs() // Those that can be listed will do.
	var names []string
	for _, v := range vms {
		names = append(names, v.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// NamedOrAll returns the VM that the first argument names, or with no argument all of them.
func NamedOrAll(m vm.Manager, args []string) ([]store.VM, error) {
	if len(args) == 0 {
		return m.VMs()
	}
	v, err := m.VM(args[0])
	return []store.VM{v}, err
}
