package command

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/schemas/control"
)

// findRunning returns the settings that are in force.
func findRunning(home home, name string) (store.VM, store.Record, error) {
	vm, err := home.VM(name)
	if err != nil {
		return vm, store.Record{}, err
	}
	record, err := vm.InForce()
	if err == nil && !vm.Supervised() {
		err = notRunning(name)
	}
	return vm, record, err
}

// findReady is findRunning for a command that needs the guest to answer.
func findReady(home home, name string) (store.VM, store.Record, error) {
	vm, record, err := findRunning(home, name)
	if err == nil {
		err = client.CheckNotPaused(vm)
	}
	return vm, record, err
}

func find(home home, name string) (store.VM, store.Record, error) {
	vm, err := home.VM(name)
	if err != nil {
		return vm, store.Record{}, err
	}
	record, err := vm.Record()
	return vm, record, err
}

// forEach acts on every name, whatever becomes of the others.
func forEach(act func(home home, name string) error) func(*cobra.Command, []string) error {
	return withHome(func(home home, _ *cobra.Command, names []string) (result error) {
		for _, name := range names {
			err := act(home, name)
			if _, interrupted := errors.AsType[exitStatus](err); interrupted {
				return err
			} else if err != nil {
				complain(err.Error())
				result = exitStatus(statusFailed)
			}
		}
		return result
	})
}

func startCommand() *cobra.Command {
	return &cobra.Command{
		Use: "start NAME...", Short: "Boot VMs, and return when they are ready", Example: "  quoll start dev",
		Args: takes(1, -1),
		RunE: forEach(func(home home, name string) error {
			vm, record, err := find(home, name)
			if err != nil {
				return err
			}
			if err = interruptible(attach.Signals(), func(ctx context.Context) error { return start(ctx, home, vm, record) }); err != nil {
				return fmt.Errorf("cannot start %s: %w", name, err)
			}
			return nil
		}),
	}
}

// start returns when the VM runs, and its clones have the user's newer work.
func start(ctx context.Context, home home, vm store.VM, record store.Record) error {
	resumed := len(home.Clones(vm.Name)) > 0
	if err := bootVM(ctx, home, vm, record, true); err != nil {
		return err
	}
	if resumed {
		home.syncClones(ctx, vm.Name, record.Settings)
	}
	return nil
}

// bootVM returns when the VM runs and its clones are checked out. One whose clone cannot be is stopped again.
func bootVM(ctx context.Context, home home, vm store.VM, record store.Record, ownCommand bool) error {
	wasRunning := vm.Supervised()
	if err := startSupervisor(ctx, home, vm, record, ownCommand); err != nil {
		return err
	}
	inForce, err := vm.InForce()
	if err == nil {
		err = home.fillClones(ctx, vm.Name, inForce.Settings)
	}
	if err != nil && !wasRunning {
		_, _ = client.Stop(vm, false) // The first failure is the one to report.
	}
	return err
}

func startSupervisor(ctx context.Context, home home, vm store.VM, record store.Record, ownCommand bool) error {
	machine, err := home.machine(record)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		switch status := client.Status(vm); status.State {
		case control.Running:
			return nil
		case control.Paused:
			return &client.PausedError{VM: vm.Name, Reason: status.Reason}
		case client.Unresponsive:
			return errors.New("its supervisor does not answer")
		}
		claim, err := vm.Claim(client.StopTime)
		if errors.Is(err, store.ErrBusy) {
			continue // Another command is starting or stopping it.
		} else if err != nil {
			return err
		}
		// Read again: whoever changes it from now on finds the VM claimed, and tells its supervisor.
		machine.Claim = claim
		machine.Record, err = vm.Record()
		machine.Idle = !ownCommand
		if err == nil {
			preparing := claim.Prepare()
			err = home.prepareClones(ctx, vm.Name, machine.Record)
			_ = preparing.Close()
		}
		if err != nil {
			claim.Release()
			return err
		}
		supervisor, err := machine.Start(ctx)
		if claim.Release(); err == nil {
			supervisor.Detach()
		}
		return err
	}
	return ctx.Err()
}

func stopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "stop NAME...", Short: "Shut VMs down, and return when they have ended", Example: "  quoll stop dev", Args: takes(1, -1),
	}
	force := cmd.Flags().BoolP("force", "f", false, "flush what the guest has written, and cut the power without a shutdown")
	cmd.RunE = forEach(func(home home, name string) error {
		vm, err := home.VM(name)
		if err != nil {
			return err
		}
		if *force {
			return forceStop(home, vm)
		}
		return stop(home, vm)
	})
	return cmd
}

func forceStop(home home, vm store.VM) error {
	err := warnIfUnflushed(cutPower(attach.Signals(), vm, true))
	if claim, idle := home.claimIfIdle(vm.Name); idle && claim != nil {
		_ = claim.DropTmp() // If not, the next start does.
		claim.Release()
	}
	return err
}

func stop(home home, vm store.VM) error {
	record, _ := vm.InForce() // One that cannot be read has no clone.
	saved := false
	if vm.Supervised() {
		err := home.saveClones(context.Background(), vm)
		if saved = err == nil; !saved {
			report.Say(fmt.Sprintf("warning: the newest work of %s is only on its disk: %v", vm.Name, err))
		}
	}
	forced, err := client.Stop(vm, false)
	if client.IsPaused(err) {
		return fmt.Errorf("%w\nhint: it then finishes stopping; `quoll stop -f %s` gives up what it has not synced", err, vm.Name)
	}
	if forced {
		report.Say(fmt.Sprintf("the stop of %s was forced, so what it had not synced is lost", vm.Name))
	}
	if claim, idle := home.claimIfIdle(vm.Name); idle && claim != nil {
		_ = claim.DropTmp() // If not, the next start does.
		// A command of its own may have worked on after the checkpoint.
		if saved && !forced && len(record.Args()) == 0 {
			_ = home.eachClone(context.Background(), vm.Name, record.Settings, (*clone.Clone).Stopped) // If not, it is booted to be read.
		}
		claim.Release()
	}
	return err
}
