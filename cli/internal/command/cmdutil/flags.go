package cmdutil

import (
	"fmt"
	"slices"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/transfer"
	"quoll/cli/internal/vm"
)

// JSONFlag adds --json.
func JSONFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

// YesFlag adds -y, for a command that would ask before it acts.
func YesFlag(cmd *cobra.Command) *bool { return cmd.Flags().BoolP("yes", "y", false, "do not ask") }

// SettingFlags are the flags that a command has from the table of settings, and those that go with them.
type SettingFlags struct {
	set      *pflag.FlagSet
	declared []setting.Flag
	options  configure.Options
}

// AddVMFlags gives a command the flag of every setting but an agent's, -f, and the flags about the terminal.
func AddVMFlags(cmd *cobra.Command) *SettingFlags {
	return addVMFlags(cmd, func(flag setting.Flag) bool { return !slices.Contains(agentKeys, flag.Key) })
}

var agentKeys = []setting.Key{config.KeyMCP, config.KeyOwnSetUp, config.KeyDevContainer, config.KeySetUpAllow}

// AddAgentFlags is AddVMFlags with an agent's settings too.
func AddAgentFlags(cmd *cobra.Command) *SettingFlags {
	return addVMFlags(cmd, func(setting.Flag) bool { return true })
}

func addVMFlags(cmd *cobra.Command, wanted func(setting.Flag) bool) *SettingFlags {
	f := addSettingFlags(cmd, wanted)
	f.set.StringArrayVarP(&f.options.Files, "file", "f", nil,
		"read settings from a TOML `FILE`; flags replace its values and add to its lists")
	f.addCommandFlags()
	return f
}

// AddProcessFlags gives a command the flags of the settings that can differ for each command in a VM.
func AddProcessFlags(cmd *cobra.Command) *SettingFlags {
	f := addSettingFlags(cmd, func(flag setting.Flag) bool { return flag.PerCommand })
	f.addCommandFlags()
	return f
}

// AddFlagsOf gives a command the flags of those settings alone.
func AddFlagsOf(cmd *cobra.Command, keys ...setting.Key) *SettingFlags {
	return addSettingFlags(cmd, func(flag setting.Flag) bool { return slices.Contains(keys, flag.Key) })
}

func addSettingFlags(cmd *cobra.Command, wanted func(setting.Flag) bool) *SettingFlags {
	f := &SettingFlags{set: cmd.Flags()}
	f.set.SortFlags = false
	for _, flag := range config.Settings.Flags() {
		if !wanted(flag) {
			continue
		}
		f.declared = append(f.declared, flag)
		switch name := string(flag.Key); flag.Form {
		case setting.Switch:
			f.set.BoolP(name, flag.Short, false, flag.Usage)
		case setting.TextList, setting.NumberList:
			f.set.StringArrayP(name, flag.Short, nil, flag.Usage)
		default:
			f.set.StringP(name, flag.Short, "", flag.Usage)
		}
	}
	return f
}

func (f *SettingFlags) addCommandFlags() {
	f.set.StringArrayVar(&f.options.EnvFiles, "env-file", nil, "read variables from `FILE`, one NAME=VALUE to a line")
	f.set.BoolVarP(&f.options.NoStdin, "no-stdin", "n", false, "do not forward stdin")
	f.set.BoolVarP(&f.options.TTY, "tty", "t", false, "give the command a terminal, even if you have none")
	f.set.BoolVarP(&f.options.NoTTY, "no-tty", "T", false, "give the command no terminal, even if you have one")

	// These two are accepted from the habits of Docker's users.
	f.set.BoolVarP(&f.options.Interactive, "interactive", "i", false, "")
	f.set.Lookup("interactive").Hidden = true
	f.set.Bool("rm", false, "")
	f.set.Lookup("rm").Hidden = true
}

// Options returns what was typed. It is for after the flags have been parsed.
func (f *SettingFlags) Options() configure.Options {
	options := f.options
	options.Flags = config.NewLayer(nil)
	for _, flag := range f.declared {
		if given := f.set.Lookup(string(flag.Key)); given.Changed {
			options.Flags.Values[flag.Key] = TypedValues(given)
		}
	}
	return options
}

// TypedValues returns each value of a flag that may be repeated, or the one of any other.
func TypedValues(flag *pflag.Flag) []string {
	if list, isList := flag.Value.(pflag.SliceValue); isList {
		return list.GetSlice()
	}
	return []string{flag.Value.String()}
}

// CopyFlags are the flags that bound what is copied out of a guest.
type CopyFlags struct {
	size  string
	files int64
}

// AddCopyFlags adds --max-size and --max-files.
func AddCopyFlags(cmd *cobra.Command) *CopyFlags {
	var f CopyFlags
	defaults := transfer.DefaultLimits
	cmd.Flags().StringVar(&f.size, "max-size", config.Size(defaults.Bytes), "copy at most `SIZE` out of the guest")
	cmd.Flags().Int64Var(&f.files, "max-files", defaults.Files, "copy at most `N` files out of the guest")
	return &f
}

// Copier is the manager's Copier, with those limits.
func (f *CopyFlags) Copier(m vm.Manager, s config.Spec) (transfer.Copier, error) {
	maxBytes, err := units.RAMInBytes(f.size)
	if err != nil {
		return transfer.Copier{}, fmt.Errorf("--max-size: give a size such as 50G, not %q", f.size)
	}
	copier, err := m.Copier(s)
	copier.Limits.Bytes = maxBytes
	copier.Limits.Files = f.files
	return copier, err
}
