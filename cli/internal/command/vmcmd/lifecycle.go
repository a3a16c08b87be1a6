// Package vmcmd has the commands that make, run, change, show and remove VMs.
package vmcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/work"
)

// Commands returns them in the order of the help.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		runCommand(),
		createCommand(),
		startCommand(),
		execCommand(),
		shellCommand(),
		attachCommand(),
		sshCommand(),
		sshConfigCommand(),
		sshProxyCommand(),
		cpCommand(),
		lsCommand(),
		inspectCommand(),
		logsCommand(),
		updateCommand(),
		stopCommand(),
		restartCommand(),
		rmCommand(),
	}
}

func createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME [FLAGS] [-- CMD...]",
		Short: "Define a VM that keeps its disk, without booting it",
		Long: "Define a VM that keeps its disk, without booting it.\n" +
			"With a CMD, the VM runs it at each start and stops when it ends. With none, it waits for `quoll exec`.",
		Example:               "  quoll create dev --share .:rw --allow github.com && quoll start dev",
		DisableFlagsInUseLine: true,
	}
	flags := cmdutil.AddVMFlags(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		command, err := cmdutil.AfterDash(cmd, args, 1)
		if err != nil {
			return err
		}
		record, err := configure.NewRecord(cmd.Context(), m, flags.Options(), command)
		if err != nil {
			return err
		}
		return exit.UntilSignal(func(ctx context.Context) error {
			_, _, err := m.Create(ctx, args[0], record)
			return err
		})
	})
	return cmd
}

func startCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "start NAME...",
		Short:             "Boot VMs, and return when they are ready",
		Example:           "  quoll start dev",
		Args:              cmdutil.Takes(1, cmdutil.Unlimited),
		ValidArgsFunction: cmdutil.VMNames,
		RunE:              cmdutil.ForEach(start),
	}
}

func start(m vm.Manager, name string) error {
	v, record, err := m.Find(name)
	if err != nil {
		return err
	}
	err = exit.UntilSignal(func(ctx context.Context) error { return m.Start(ctx, v, record) })
	if err != nil {
		return fmt.Errorf("cannot start %s: %w", name, err)
	}
	return nil
}

func restartCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "restart NAME...",
		Short:             "Stop VMs and start them again, with their newest settings",
		Example:           "  quoll restart dev",
		Args:              cmdutil.Takes(1, cmdutil.Unlimited),
		ValidArgsFunction: cmdutil.VMNames,
		RunE: cmdutil.ForEach(func(m vm.Manager, name string) error {
			v, record, err := m.Find(name)
			if err != nil {
				return err
			}
			if record.Ephemeral {
				return vm.NotKept(name)
			}
			if err := m.Stop(v); err != nil {
				return err
			}
			return start(m, name)
		}),
	}
}

func stopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "stop NAME...",
		Short:             "Shut VMs down, and return when they have ended",
		Example:           "  quoll stop dev",
		Args:              cmdutil.Takes(1, cmdutil.Unlimited),
		ValidArgsFunction: cmdutil.VMNames,
	}
	force := cmd.Flags().BoolP("force", "f", false,
		"flush what the guest has written, and cut the power without a shutdown")
	// Nothing may keep a user from stopping a VM, so this does without what WithManager checks and tidies.
	cmd.RunE = func(_ *cobra.Command, names []string) error {
		hostLimits, _ := limits.Load()
		home, err := store.Open()
		if err != nil {
			return err
		}
		m := vm.Manager{Home: home, Limits: hostLimits}
		return cmdutil.EachName(names, func(name string) error {
			v, err := m.VM(name)
			if err != nil {
				return err
			}
			if *force {
				return m.ForceStop(v)
			}
			return m.Stop(v)
		})
	}
	return cmd
}

func rmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "rm NAME...",
		Short:             "Remove VMs and their disks",
		Example:           "  quoll rm dev",
		Args:              cmdutil.Destroys(1, cmdutil.Unlimited),
		ValidArgsFunction: cmdutil.VMNames,
	}
	force := cmd.Flags().BoolP("force", "f", false,
		"do not ask, stop a VM that is running, and pass over one that does not exist")
	yes := cmdutil.YesFlag(cmd)
	cmd.RunE = cmdutil.ForEach(func(m vm.Manager, name string) error {
		err := remove(m, name, *force, *force || *yes)
		if *force && (errors.Is(err, store.ErrNoVM) || errors.Is(err, os.ErrNotExist)) {
			return nil
		}
		return err
	})
	return cmd
}

func remove(m vm.Manager, name string, force, agreed bool) error {
	v, err := m.VM(name)
	if err != nil {
		return err
	}
	willBeRefused := v.Supervised() && !force
	if losses := alsoRemoved(v); len(losses) > 0 && !willBeRefused {
		report.Say(fmt.Sprintf("removing %s also removes:\n%s", name, strings.Join(losses, "\n")))
		err := exit.UntilSignal(func(ctx context.Context) error {
			return prompt.Confirm(ctx, agreed, "Remove "+name+"?", name+" was not removed")
		})
		if err != nil {
			return err
		}
	}
	return work.RemoveVM(m, v, force)
}

// alsoRemoved lists what goes with a VM that the user may not think of as a part of it.
func alsoRemoved(v store.VM) []string {
	record, _ := v.Record()       // One that cannot be read can still be removed.
	snapshots, _ := v.Snapshots() // Likewise.
	var names, losses []string
	for _, one := range snapshots {
		names = append(names, one.Name)
	}
	if len(names) > 0 {
		losses = append(losses, report.Count(len(names), "snapshot")+": "+report.Names(names))
	}
	if state := record.Agent; state != nil {
		losses = append(losses, fmt.Sprintf("the history and settings of %s in %s", state.Preset, state.Project))
	}
	if uncopied := vm.DescribeUncopied(record); uncopied != "" {
		losses = append(losses, uncopied)
	}
	return losses
}
