package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/report"
	"quoll/cli/internal/service"
	"quoll/cli/internal/store"
	"quoll/internal/install"
)

func serviceCommand() *cobra.Command {
	installCmd := &cobra.Command{
		Use: "install NAME", Short: "Start a VM now and at each login, and again if it crashes", Example: "  quoll service install dev", Args: takes(1, 1),
		RunE: withService(func(s service.Service) error {
			err := interruptible(attach.Signals(), s.Install)
			if errors.Is(err, service.ErrNoManager) {
				report.Say(fmt.Sprintf("warning: %s is installed for the next login, and was not started: %v", s.Path(), err))
				return nil
			} else if err == nil {
				report.Say("installed " + s.Path())
			}
			return err
		}),
	}
	uninstall := &cobra.Command{
		Use: "uninstall NAME", Short: "Stop a VM's service and remove it; the VM stays", Example: "  quoll service uninstall dev", Args: destroys(1, 1),
		RunE: withHome(func(home home, _ *cobra.Command, args []string) error {
			err := config.CheckVMName(args[0])
			if err == nil {
				err = interruptible(attach.Signals(), service.Service{VM: args[0], Home: home.Home}.Uninstall)
			}
			if errors.Is(err, service.ErrAbsent) {
				return fmt.Errorf("%s has no service", args[0])
			}
			return err
		}),
	}
	show := &cobra.Command{Use: "show NAME", Short: "Print a VM's unit or agent", Example: "  quoll service show dev --format launchd", Args: takes(1, 1)}
	format := show.Flags().String("format", service.Native(), "`systemd` or launchd")
	show.RunE = withService(func(s service.Service) error {
		chosen, err := config.OneOf(service.Systemd, service.Launchd)(*format)
		if err != nil {
			return fmt.Errorf("--format: %w", err)
		}
		text, err := s.Text(chosen)
		if err == nil {
			_, err = fmt.Print(text)
		}
		return err
	})
	return group("service", "Have systemd or launchd keep a VM running", installCmd, uninstall, show, serviceRunCommand())
}

func withService(act func(service.Service) error) func(*cobra.Command, []string) error {
	return withHome(func(home home, _ *cobra.Command, args []string) error {
		_, record, err := find(home, args[0])
		installation, installErr := install.Find()
		if err = cmp.Or(err, installErr); err != nil {
			return err
		} else if record.Ephemeral {
			return errOneRun(args[0])
		}
		return act(service.Service{VM: args[0], Program: installation.Command(), Home: home.Home})
	})
}

func serviceRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "run NAME", Args: takes(1, 1), Example: "  quoll service run dev",
		Short: "Start a VM, wait for it to end, and stop it at a signal; this is what a service runs",
	}
	data := cmd.Flags().String("data", "", "the `FOLDER` of Quoll's data, in place of the usual")
	state := cmd.Flags().String("state", "", "the `FOLDER` of its journals")
	cmd.MarkFlagsRequiredTogether("data", "state")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		open := store.Open
		if *data != "" {
			open = func() (*store.Home, error) { return store.OpenAt(*data, *state) }
		}
		var h home
		if h.limits, err = limits.Load(); err != nil {
			return err
		} else if h.Home, err = open(); err != nil {
			return err
		}
		return serve(h, args[0])
	}
	return cmd
}

// serve fails if the VM should be started again.
func serve(home home, name string) error {
	signals := attach.Signals()
	vm, record, err := find(home, name)
	if err != nil {
		return err
	} else if vm.Supervised() {
		report.Say("warning: " + name + " was started outside this service, whose limits it gets at its next start")
	}
	err = interruptible(signals, func(ctx context.Context) error { return start(ctx, home, vm, record) })
	if _, interrupted := errors.AsType[exitStatus](err); err != nil && !interrupted {
		return fmt.Errorf("cannot start %s: %w", name, err)
	} else if !interrupted {
		_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // Only systemd listens.
		defer home.announceQuestions(vm, record, true)()
		defer home.watchClones(vm, record.Settings)()
		idle := make(chan struct{})
		go func() { vm.AwaitIdle(); close(idle) }()
		select {
		case <-signals:
		case <-idle:
			last := home.lastStop(name, record.ID)
			if report.Say(fmt.Sprintf("%s has ended: %s", name, last.Reason)); last.Failed {
				return exitStatus(statusFailed)
			}
			return nil
		}
	}
	_, _ = daemon.SdNotify(false, daemon.SdNotifyStopping)
	return stop(home, vm)
}
