// Package command is the quoll command line. Its spellings, exit statuses and JSON are a contract.
//
// The commands only parse and print. Each group of `quoll --help` is a package under this one, and the work is done
// by package vm and by the packages of the features.
package command

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/command/agentcmd"
	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/command/netcmd"
	"quoll/cli/internal/command/opscmd"
	"quoll/cli/internal/command/storagecmd"
	"quoll/cli/internal/command/vmcmd"
	"quoll/cli/internal/command/workcmd"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/trace"
	"quoll/internal/hint"
	"quoll/internal/readfile"
)

const platform = runtime.GOOS + "/" + runtime.GOARCH

// Root returns the whole command line.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "quoll",
		Short: "Run a program in a VM of its own, with only the files, hosts and keys that you give it",
		Example: "  quoll agent claude\n" +
			"  quoll run --share .:rw --allow example.com -- sh",
		Version:            cmdutil.Release + " " + platform,
		SilenceErrors:      true,
		SilenceUsage:       true,
		DisableSuggestions: true, // suggestCommand makes a hint of them.
	}
	root.SetVersionTemplate("quoll {{.Version}}\n")
	root.SetFlagErrorFunc(explainFlag)
	cobra.EnableCommandSorting = false // In each group, the most used come first.
	addGroup(root, "Agents:", agentcmd.Commands())
	addGroup(root, "An agent's work:", workcmd.Commands())
	addGroup(root, "VMs:", vmcmd.Commands())
	addGroup(root, "Network and keys:", netcmd.Commands())
	addGroup(root, "Images and disks:", storagecmd.Commands())
	addGroup(root, "Audit and operations:", opscmd.Commands())
	root.AddCommand(versionCommand())
	addHelpAndCompletion(root)
	return root
}

func addGroup(root *cobra.Command, title string, commands []*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// addHelpAndCompletion adds cobra's own commands, with the examples that every command has.
func addHelpAndCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Example = "  quoll help agent"
		case "completion":
			cmd.Example = "  source <(quoll completion bash)"
			for _, shell := range cmd.Commands() {
				shell.Example = fmt.Sprintf("  quoll completion %s >quoll.%[1]s", shell.Name())
			}
		}
	}
}

// Main runs the command line and returns its exit status.
func Main() int {
	defer trace.Print()
	root := Root()
	err := root.Execute()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exit.Status](err); ok {
		return int(status)
	}
	if interrupted, ok := errors.AsType[*readfile.InterruptedError](err); ok {
		return attach.SignalStatus(interrupted.Signal)
	}
	cmdutil.PrintError(suggestCommand(root, os.Args[1:], err))
	return int(exit.Failed)
}

// suggestCommand gives err a hint if the arguments name no command, and come close to some.
func suggestCommand(root *cobra.Command, args []string, err error) error {
	if _, _, findErr := root.Find(args); findErr == nil {
		return err
	}
	root.SuggestionsMinimumDistance = 2
	names := root.SuggestionsFor(args[0])
	if len(names) == 0 {
		return err
	}
	slices.Sort(names)
	return hint.Wrap(err, "did you mean "+strings.Join(names, " or "))
}

// dockerFlags are habits that have another spelling here.
var dockerFlags = map[string]string{
	"v":          "share a folder with --share HOST[:GUEST][:rw], or attach a volume with --volume NAME:GUEST",
	"mount":      "share a folder with --share HOST[:GUEST][:rw]",
	"d":          "for a VM that runs in the background, use `quoll create` and `quoll start`",
	"detach":     "for a VM that runs in the background, use `quoll create` and `quoll start`",
	"network":    "nothing is reachable unless you grant it with --allow",
	"net":        "nothing is reachable unless you grant it with --allow",
	"add-host":   "pin a name with --resolve NAME=ADDR",
	"P":          "publish each port with -p GUEST",
	"privileged": "the command is root in its own VM already",
}

func explainFlag(cmd *cobra.Command, err error) error {
	advice := cmp.Or(cmd.Annotations[cmdutil.FlagAdvice], fmt.Sprintf("see `%s --help`", cmd.CommandPath()))
	takesSettings := cmd.Flag(string(config.KeyShare)) != nil
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && takesSettings && cmd.Annotations == nil {
		advice = cmp.Or(dockerFlags[unknown.GetSpecifiedName()], advice)
	}
	return hint.Wrap(err, advice)
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  quoll version --json",
		Args:    cmdutil.Takes(0, 0),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		version := struct {
			Version  string `json:"version"`
			Platform string `json:"platform"`
		}{cmdutil.Release, platform}
		if *asJSON {
			return cmdutil.PrintJSON(version)
		}
		_, err := fmt.Println("quoll", version.Version, version.Platform)
		return err
	}
	return cmd
}
