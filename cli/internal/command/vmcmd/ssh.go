package vmcmd

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/foreground"
	"quoll/cli/internal/report"
	"quoll/cli/internal/sshconfig"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/agent"
)

// This file has the commands that enter a VM, and start it if need be.

func shellCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:                   "shell [FLAGS] [NAME]",
		Short:                 "Open a shell in a VM, by default this folder's, and start that if need be",
		Example:               "  quoll shell",
		Args:                  cmdutil.Takes(0, 1),
		ValidArgsFunction:     cmdutil.VMNames,
		DisableFlagsInUseLine: true,
	}
	flags := cmdutil.AddProcessFlags(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return enter(m, args[0], nil, flags.Options())
		}
		name, err := m.FindHere()
		if err != nil {
			return err
		}
		return enter(m, name, nil, flags.Options())
	})
	return cmd
}

func sshCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:                   "ssh [FLAGS] NAME [-- CMD...]",
		Short:                 "Open a shell in a VM or run a command line there, with the terminal filtered",
		Example:               "  quoll ssh dev -- 'ls | wc -l'",
		ValidArgsFunction:     cmdutil.VMNames,
		DisableFlagsInUseLine: true,
	}
	flags := cmdutil.AddProcessFlags(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		if len(args) == 0 || cmd.ArgsLenAtDash() == 0 {
			return cmdutil.UsageError(cmd)
		}
		var command []string
		if len(args) > 1 {
			command = []string{"sh", "-c", strings.Join(args[1:], " ")}
		}
		return enter(m, args[0], command, flags.Options())
	})
	return cmd
}

func enter(m vm.Manager, name string, command []string, options configure.Options) error {
	return whileUsing(m, name, func(store.VM, store.Record) error { return execIn(m, name, command, options) })
}

// whileUsing starts a VM if it is stopped, and keeps the end of an agent from stopping it until use has returned.
func whileUsing(m vm.Manager, name string, use func(store.VM, store.Record) error) error {
	v, record, err := m.Find(name)
	if err != nil {
		return err
	}
	var lease store.AgentLease
	err = exit.UntilSignal(func(ctx context.Context) (err error) {
		lease, err = m.Use(ctx, v, record)
		return err
	})
	if lease != (store.AgentLease{}) {
		defer m.ReleaseLease(v, lease)
	}
	if err != nil {
		return fmt.Errorf("cannot start %s: %w", name, err)
	}
	return use(v, record)
}

func sshConfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ssh-config [--install]",
		Short:   "Print the settings with which `ssh NAME.quoll` reaches a VM, or add them to yours",
		Example: "  quoll ssh-config --install && ssh dev.quoll",
		Args:    cmdutil.Takes(0, 0),
	}
	install := cmd.Flags().Bool("install", false, "write them to ~/.ssh/quoll.conf, and include that in ~/.ssh/config")
	cmd.RunE = func(*cobra.Command, []string) error {
		text, err := sshconfig.Text()
		if err != nil {
			return err
		}
		if !*install {
			_, err := fmt.Print(text)
			return err
		}
		if err := sshconfig.Install(text); err != nil {
			return err
		}
		report.Say("`ssh NAME.quoll` now reaches the VM of that name")
		return nil
	}
	return cmd
}

func sshProxyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     sshconfig.ProxyCommand + " HOST",
		Short:   "Join stdin and stdout to a VM's ssh server",
		Example: "  ssh -o ProxyCommand='quoll ssh-proxy %n' dev.quoll",
		Hidden:  true,
		Args:    cmdutil.Takes(1, 1),
		RunE: cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
			signals := attach.CatchSignals()
			name := strings.TrimSuffix(args[0], sshconfig.Suffix)
			return whileUsing(m, name, func(v store.VM, record store.Record) error {
				stderr := &report.Quoter{}
				defer stderr.Flush()
				return exit.WithResult(foreground.Run(m, v, attach.Execution{
					Command: agent.Command{
						Args:   []string{agentwire.OwnProgram, agentwire.SSHArgument},
						Folder: workdir.InGuest(record.Settings),
					},
					Streams: &attach.Streams{In: os.Stdin, Out: os.Stdout, Err: stderr},
					Signals: signals,
					Label:   "ssh",
				}))
			})
		}),
	}
}
