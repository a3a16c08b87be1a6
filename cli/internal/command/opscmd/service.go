package opscmd

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"quoll/cli/internal/cgroup"
	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/foreground"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/report"
	"quoll/cli/internal/service"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/install"
)

func serviceCommand() *cobra.Command {
	commands := []*cobra.Command{installCommand(), uninstallCommand(), serviceShowCommand(), serviceRunCommand()}
	for _, cmd := range commands {
		cmd.ValidArgsFunction = cmdutil.VMNames
	}
	return cmdutil.Parent("service", "Have systemd or launchd keep a VM running", commands...)
}

// withService gives act the service of the kept VM that the argument names.
func withService(act func(service.Service) error) cmdutil.RunE {
	return cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		_, record, err := m.Find(args[0])
		if err != nil {
			return err
		}
		if record.Ephemeral {
			return vm.NotKept(args[0])
		}
		installation, err := install.Find()
		if err != nil {
			return err
		}
		return act(service.Service{VM: args[0], Program: installation.Command(), Home: m.Home})
	})
}

func installCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "install NAME",
		Short:   "Start a VM now and at each login, and again if it crashes",
		Example: "  quoll service install dev",
		Args:    cmdutil.Takes(1, 1),
		RunE: withService(func(s service.Service) error {
			err := exit.UntilSignal(s.Install)
			if errors.Is(err, service.ErrNoManager) {
				report.Warn(fmt.Errorf("%s is installed for the next login, and was not started: %w", s.Path(), err))
				return nil
			}
			if err != nil {
				return err
			}
			report.Say("installed " + s.Path())
			return nil
		}),
	}
}

func uninstallCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "uninstall NAME",
		Short:   "Stop a VM's service and remove it; the VM stays",
		Example: "  quoll service uninstall dev",
		Args:    cmdutil.Destroys(1, 1),
		RunE: cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
			if err := config.CheckVMName(args[0]); err != nil {
				return err
			}
			err := exit.UntilSignal(service.Service{VM: args[0], Home: m.Home}.Uninstall)
			if errors.Is(err, service.ErrAbsent) {
				return fmt.Errorf("%s has no service", args[0])
			}
			return err
		}),
	}
}

func serviceShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show NAME",
		Short:   "Print a VM's systemd unit or launchd agent",
		Example: "  quoll service show dev --format launchd",
		Args:    cmdutil.Takes(1, 1),
	}
	typedFormat := cmd.Flags().String("format", service.NativeFormat(), "`systemd` or launchd")
	cmd.RunE = withService(func(s service.Service) error {
		format, err := config.OneOf(service.Systemd, service.Launchd)(*typedFormat)
		if err != nil {
			return fmt.Errorf("--format: %w", err)
		}
		text, err := s.Text(format)
		if err != nil {
			return err
		}
		_, err = fmt.Print(text)
		return err
	})
	return cmd
}

func serviceRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "run NAME",
		Short:   "Start a VM, wait for it to end, and stop it at a signal; this is what a service runs",
		Example: "  quoll service run dev",
		Args:    cmdutil.Takes(1, 1),
	}
	data := cmd.Flags().String("data", "", "the `FOLDER` of Quoll's data, in place of the usual")
	state := cmd.Flags().String("state", "", "the `FOLDER` of its journals")
	cmd.MarkFlagsRequiredTogether("data", "state")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		hostLimits, err := limits.Load()
		if err != nil {
			return err
		}
		var home *store.Home
		if *data == "" {
			home, err = store.Open()
		} else {
			home, err = store.OpenAt(*data, *state)
		}
		if err != nil {
			return err
		}
		return foreground.Serve(vm.Manager{Home: home, Limits: hostLimits}, args[0])
	}
	return cmd
}

// holdSessionCommand is started by package cgroup, which writes the path of a scope to it.
func holdSessionCommand() *cobra.Command {
	const maxPath = 4096
	return &cobra.Command{
		Use:    cgroup.HoldCommand,
		Short:  "Keep a login session open while its VMs run",
		Hidden: true,
		Args:   cmdutil.Takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			scope, err := io.ReadAll(io.LimitReader(os.Stdin, maxPath))
			if err != nil {
				return err
			}
			cgroup.Hold(string(scope))
			return nil
		},
	}
}
