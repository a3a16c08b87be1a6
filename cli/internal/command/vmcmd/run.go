package vmcmd

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	quollagent "quoll/cli/internal/agent"
	"quoll/cli/internal/attach"
	"quoll/cli/internal/blocked"
	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/foreground"
	"quoll/cli/internal/oneshot"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/work"
	"quoll/cli/internal/workdir"
	"quoll/internal/hint"
	"quoll/schemas/agent"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [FLAGS] [-- CMD...]",
		Short: "Run one command, or a shell, in a VM that is removed afterwards",
		Example: "  quoll run --share .:rw -- make test\n" +
			"  quoll run --secret API_KEY@api.example.com -- " +
			`sh -c 'wget -O- --header "X-Api-Key: $API_KEY" https://api.example.com'`,
		DisableFlagsInUseLine: true,
	}
	flags := cmdutil.AddVMFlags(cmd)
	var job oneshot.Job
	set := cmd.Flags()
	set.StringVar(&job.Name, "name", "", "call the VM `NAME` while it lasts")
	set.StringArrayVar(&job.CopyOut, "copy-out", nil,
		"when the command has ended, copy a file or folder as cp does; write `GUEST:HOST`")
	copyFlags := cmdutil.AddCopyFlags(cmd)
	set.StringVar(&job.ReportPath, "report", "", "write how the run ended, and what was blocked, to `FILE` as JSON")
	set.SetInterspersed(false)

	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		command, err := cmdutil.AfterDash(cmd, args, 0)
		if err != nil {
			return err
		}
		options := flags.Options()
		job.Terminal = options.WantsTerminal()
		job.NoStdin = options.NoStdin
		job.Record, err = configure.NewRecord(cmd.Context(), m, options, command)
		if err != nil {
			return err
		}
		if len(job.CopyOut) > 0 || job.ReportPath != "" {
			job.Copier, err = copyFlags.Copier(m, job.Record.Settings)
			if err != nil {
				return err
			}
		}
		return oneshot.Run(m, job)
	})
	return cmd
}

func execCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:                   "exec [FLAGS] NAME [--] CMD...",
		Short:                 "Run a command in a running VM",
		Example:               "  quoll exec dev -- uname -a",
		Args:                  cmdutil.Takes(2, cmdutil.Unlimited),
		ValidArgsFunction:     cmdutil.VMNames,
		DisableFlagsInUseLine: true,
	}
	flags := cmdutil.AddProcessFlags(cmd)
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		command := args[1:]
		if command[0] == "--" {
			command = command[1:]
		} else if strings.HasPrefix(command[0], "-") {
			return hint.New(command[0]+" comes too late", "flags go before the VM's name: "+cmd.UseLine())
		}
		if len(command) == 0 {
			return cmdutil.UsageError(cmd)
		}
		return execIn(m, args[0], command, flags.Options())
	})
	return cmd
}

func execIn(m vm.Manager, name string, command []string, options configure.Options) error {
	layers, err := options.Layers(command)
	if err != nil {
		return err
	}
	given, err := m.Limits.Defaults().With(layers...)
	if err != nil {
		return err
	}
	v, record, err := m.FindReady(name)
	if err != nil {
		return err
	}
	if err := record.Settings.CheckEnv(given.Env); err != nil {
		return err
	}
	return runInForeground(m, v, options, attach.Execution{
		Command: agent.Command{
			Args:     command,
			Env:      given.Env,
			User:     given.User,
			Terminal: options.WantsTerminal(),
			Folder:   cmp.Or(given.Workdir, workdir.InGuest(record.Settings)),
		},
		NoStdin: options.NoStdin,
		Timeout: given.Timeout(),
	})
}

func attachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach NAME",
		Short: "Return to the agent in a VM, or join the command that the VM was created with",
		Long: "Return to the agent in a VM, or join the command that the VM was created with. " +
			"That command takes your input if it was created with -i or -t.\n" +
			"To leave it running, press Ctrl-P Ctrl-Q if it has a terminal, and otherwise Ctrl-C.",
		Example:           "  quoll create dev -t -- sh && quoll start dev && quoll attach dev",
		Args:              cmdutil.Takes(1, 1),
		ValidArgsFunction: cmdutil.VMNames,
	}
	noStdin := cmd.Flags().BoolP("no-stdin", "n", false, "only watch")
	flags := cmdutil.AddFlagsOf(cmd, config.KeyClipboard)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		if v, record, err := m.Find(args[0]); err == nil && record.Agent != nil {
			policy, err := foreground.TerminalPolicy(m, flags.Options().Flags)
			if err != nil {
				return err
			}
			execution := attach.Execution{NoStdin: *noStdin, Terminal: policy, Signals: attach.CatchSignals()}
			return quollagent.Attach(m, v, execution)
		}
		v, record, err := m.FindReady(args[0])
		if err != nil {
			return err
		}
		if len(record.Args()) == 0 || record.Ephemeral {
			return hint.Wrapf(fmt.Errorf("%s runs no command of its own", v.Name),
				"for a shell, run `quoll exec %s sh`", v.Name)
		}
		return runInForeground(m, v, flags.Options(), attach.Execution{
			Command: agent.Command{Operation: agent.Operation_attach, Terminal: record.CommandTerminal},
			NoStdin: *noStdin || !record.TakesInput(),
		})
	})
	return cmd
}

// runInForeground always returns an error. If all went well, that is the exit.Status of the command.
func runInForeground(m vm.Manager, v store.VM, options configure.Options, command attach.Execution) error {
	var err error
	command.Terminal, err = foreground.TerminalPolicy(m, options.Flags)
	if err != nil {
		return err
	}
	command.Signals = attach.CatchSignals()
	sayMasked := blocked.WatchMasking(m.Journal(v.Name))
	defer sayMasked()
	sayHeld := work.WatchHeld(m, v.Name)
	defer sayHeld()
	return exit.WithResult(foreground.Run(m, v, command))
}
