package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/report"
	"quoll/cli/internal/service"
	"quoll/cli/internal/store"
)

func rmCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm NAME...", Short: "Remove VMs and their disks", Example: "  quoll rm dev", Args: destroys(1, -1)}
	force := cmd.Flags().BoolP("force", "f", false, "do not ask, stop a VM that is running, and pass over one that does not exist")
	yes := yesFlag(cmd)
	cmd.RunE = forEach(func(home home, name string) error {
		vm, err := home.VM(name)
		if err == nil && (*force || !vm.Supervised()) {
			err = confirmRemoval(vm, *force || *yes)
		}
		if err == nil {
			err = home.removeVM(vm, *force)
		}
		if *force && (errors.Is(err, store.ErrNoVM) || errors.Is(err, os.ErrNotExist)) {
			return nil
		}
		return err
	})
	return cmd
}

// confirmRemoval says what goes with a VM that the user may not think of as a part of it.
func confirmRemoval(vm store.VM, agreed bool) error {
	record, _ := vm.Record()       // One that cannot be read can still be removed.
	snapshots, _ := vm.Snapshots() // Likewise.
	var names, losses []string
	for _, snapshot := range snapshots {
		names = append(names, snapshot.Name)
	}
	if len(names) > 0 {
		losses = append(losses, report.Count(len(names), "snapshot")+": "+clone.Some(names))
	}
	if record.Agent != nil {
		losses = append(losses, fmt.Sprintf("the history and settings of %s in %s", record.Agent.Preset, record.Agent.Project))
	}
	if uncopied := describeUncopied(record); uncopied != "" {
		losses = append(losses, uncopied)
	}
	if len(losses) == 0 {
		return nil
	}
	report.Say(fmt.Sprintf("removing %s also removes:\n%s", vm.Name, strings.Join(losses, "\n")))
	return interruptible(attach.Signals(), func(ctx context.Context) error {
		return confirm(ctx, agreed, "Remove "+vm.Name+"?", vm.Name+" was not removed")
	})
}

func (h home) removeVM(vm store.VM, force bool) error {
	if len(h.Clones(vm.Name)) > 0 {
		if err := interruptible(attach.Signals(), func(ctx context.Context) error { return h.beforeRemoval(ctx, vm, force) }); err != nil {
			return err
		}
	}
	if force {
		if err := warnIfUnflushed(cutPower(attach.Signals(), vm, false)); err != nil {
			return err
		}
	}
	if !vm.Supervised() {
		// The service first, since one without its VM would fail at each login.
		err := service.Service{VM: vm.Name, Home: h.Home}.Uninstall(context.Background())
		if err != nil && !errors.Is(err, service.ErrAbsent) {
			return err
		}
	}
	claim, err := vm.Claim(client.StopTime)
	if errors.Is(err, store.ErrBusy) {
		return fmt.Errorf("%s is running\nhint: stop it first, or use `quoll rm -f %[1]s`", vm.Name)
	} else if err != nil {
		return err
	}
	if err := claim.Remove(); err != nil {
		return err
	}
	for _, place := range h.Clones(vm.Name) {
		if err := h.withClone(context.Background(), place, (*clone.Clone).Publish); !errors.Is(err, clone.ErrNoClone) {
			warn(err)
		}
	}
	h.reportHeld(vm.Name)
	return nil
}
