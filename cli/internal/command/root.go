// Package command is the quoll command line. Its spellings, exit statuses and JSON are a contract.
package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/readfile"
)

const (
	release = "0.1.0"

	// statusFailed says that Quoll failed, not the command that it ran.
	statusFailed = 125
)

// An exitStatus ends quoll with that status and nothing more to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// Root returns the whole command line.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:           "quoll",
		Short:         "Run a program in a VM of its own, with only the files, hosts and keys that you give it",
		Example:       "  quoll agent claude\n  quoll run --share .:rw --allow example.com -- sh",
		SilenceErrors: true, SilenceUsage: true,
	}
	root.SetFlagErrorFunc(explainFlag)
	root.AddCommand(runCommand(), createCommand(), startCommand(), stopCommand(), rmCommand(), updateCommand(), execCommand(), attachCommand(), cpCommand(),
		agentCommand(), initCommand(), trustCommand(), mcpCommand(), allowCommand(), revokeCommand(), approveCommand(),
		heldDiffCommand(), applyCommand(), discardCommand(), syncCommand(), undoCommand(),
		snapshotCommand(), forkCommand(), lsCommand(), inspectCommand(), logsCommand(), eventsCommand(), imageCommand(), volumeCommand(), kernelCommand(), secretCommand(),
		dfCommand(), pruneCommand(), serviceCommand(), policyCommand(), doctorCommand(), selftestCommand(), versionCommand(), holdSessionCommand())
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	completion, _, _ := root.Find([]string{"completion"}) // Both have just been added.
	help, _, _ := root.Find([]string{"help"})
	completion.Example, help.Example = "  source <(quoll completion bash)", "  quoll help agent"
	for _, shell := range completion.Commands() {
		shell.Example = fmt.Sprintf("  quoll completion %s >quoll.%[1]s", shell.Name())
	}
	completeNames(root)
	return root
}

// Main runs the command line and returns its exit status.
func Main() int {
	err := Root().Execute()
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	if interrupted, ok := errors.AsType[*readfile.InterruptedError](err); ok {
		return attach.Status(interrupted.Signal)
	}
	message := strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n\nDid you mean this?\n\t", "\nhint: did you mean ")
	complain(strings.ReplaceAll(message, "\n\t", " or "))
	return statusFailed
}

// complain goes by the text, since a full disk may have been another process's finding.
func complain(message string) {
	for _, full := range []error{syscall.ENOSPC, syscall.EDQUOT} {
		if strings.Contains(strings.ToLower(message), full.Error()) && !strings.Contains(message, "\nhint: ") {
			message += "\nhint: make room on that disk and try again; `quoll df` shows what Quoll keeps"
		}
	}
	report.Say(message)
}

// warn says what has gone wrong, if anything has, for a command that goes on all the same.
func warn(err error) {
	if err != nil {
		report.Say("warning: " + err.Error())
	}
}

// completeNames has shells offer VMs' names to the commands that start with one.
func completeNames(root *cobra.Command) {
	vms := func(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
		if state, err := store.Open(); err == nil {
			all, _ := state.VMs() // Those that can be listed will do.
			for _, vm := range all {
				names = append(names, vm.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
	for _, cmd := range root.Commands() {
		if strings.Contains(strings.ReplaceAll(cmd.Use, "[NAME", "NAME"), " NAME") && cmd.CommandPath() != "quoll create" && cmd.Name() != "agent" {
			cmd.ValidArgsFunction = vms
		} else if cmd.Name() == "service" || cmd.Name() == "snapshot" {
			completeNames(cmd)
		}
	}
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
	hint := fmt.Sprintf("see `%s --help`", cmd.CommandPath())
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && cmd.Flag("share") != nil {
		hint = cmp.Or(dockerFlags[unknown.GetSpecifiedName()], hint)
	}
	return fmt.Errorf("%w\nhint: %s", err, hint)
}

// takes requires from least to most arguments. A negative most means any number.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// group is a command that only has others under it.
func group(name, summary string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: summary, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("unknown command %q for %q\nhint: see `%[2]s --help`", args[0], cmd.CommandPath())
		}
		return cmd.Help()
	}}
	cmd.AddCommand(commands...)
	for _, one := range commands {
		first, _, _ := strings.Cut(one.Example, "\n")
		cmd.Example = strings.TrimPrefix(cmd.Example+"\n"+first, "\n")
	}
	return cmd
}

// A home is the user's state, and the limits that this machine puts on it.
type home struct {
	*store.Home
	limits limits.Limits
}

// withHome fails if limits.toml is malformed. Only stop goes on, since it can but take away.
func withHome(run func(home home, cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		l, err := limits.Load()
		if err != nil && cmd.Name() != "stop" {
			return err
		}
		state, err := store.Open()
		if err != nil {
			return err
		}
		if cmd.Name() != "stop" {
			state.ExpireJournals(l.JournalLife())
			home{state, l}.sweepClones()
		}
		return run(home{state, l}, cmd, args)
	}
}

// interruptible runs work until it ends or a signal comes, and in that case fails with the signal's status.
func interruptible(signals <-chan os.Signal, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	select {
	case err := <-done:
		return err
	case received := <-signals:
		cancel(exitStatus(attach.Status(received)))
		<-done //nolint:errcheck // Whatever it says, the signal is the cause.
		return context.Cause(ctx)
	}
}

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

func printJSON[T any](value T) error { return report.JSON(value, "  ") }

// printList prints what could be read, and then fails if something could not.
func printList[T any](asJSON bool, list []T, rows [][]string, unreadable error) error {
	if asJSON {
		return errors.Join(printJSON(append([]T{}, list...)), unreadable)
	}
	return errors.Join(printTable(rows), unreadable)
}

func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = report.Escape(row[i])
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Example: "  quoll version --json", Args: takes(0, 0)}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		version := struct {
			Version  string `json:"version"`
			Platform string `json:"platform"`
		}{release, runtime.GOOS + "/" + runtime.GOARCH}
		if *asJSON {
			return printJSON(version)
		}
		_, err := fmt.Println("quoll", version.Version, version.Platform)
		return err
	}
	return cmd
}
