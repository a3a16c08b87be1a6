package client

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"quoll/cli/internal/store"
	"quoll/internal/hint"
	"quoll/schemas/control"
)

// StopTimeout is longer than a supervisor, or vmmd without one, takes to stop a guest.
const StopTimeout = time.Minute

// forceTimeout is how long a supervisor has to obey a forced stop, before it is killed.
const forceTimeout = 5 * time.Second

// Stop returns when no process holds the VM, and reports whether the guest had to be cut off. It fails with
// a PausedError if the host has no room for the guest's last writes. The guest then shuts down once it has.
func Stop(vm store.VM, force bool) (forced bool, err error) {
	deadline := time.Now().Add(StopTimeout)
	answerBy := deadline
	if force {
		answerBy = time.Now().Add(forceTimeout)
	}
	delivered := false
	for ; vm.InUse(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			err := fmt.Errorf("%s did not stop within %s", vm.Name, StopTimeout)
			return forced, hint.Wrapf(err, "`quoll stop -f %s` cuts its power", vm.Name)
		}
		if delivered {
			continue
		}
		if force && time.Now().After(answerBy) && killSupervisor(vm) {
			forced = true
			delivered = true
			continue
		}
		answer, err := askStop(vm, force, max(time.Until(answerBy), time.Second))
		if err != nil {
			continue // It may not be listening yet, or may have gone already.
		}
		if answer.paused {
			return false, &PausedError{VM: vm.Name, Reason: "the host's disk has no room for its last writes"}
		}
		forced = answer.forced
		delivered = true
	}
	return forced, nil
}

// killSupervisor kills the supervisor's process group, which has its children too. It reports whether it did.
func killSupervisor(vm store.VM) bool {
	pid := vm.SupervisorPid()
	return pid > 1 && syscall.Kill(-pid, syscall.SIGKILL) == nil
}

type stopAnswer struct{ forced, paused bool }

func askStop(vm store.VM, force bool, timeout time.Duration) (stopAnswer, error) {
	conn, err := dialAnyVersion(vm)
	if err != nil {
		return stopAnswer{}, err
	}
	var answer stopAnswer
	err = call(conn, timeout, func(ctx context.Context, supervisor control.Control) error {
		future, release := supervisor.Stop(ctx, func(params control.Control_stop_Params) error {
			params.SetForce(force)
			return nil
		})
		defer release()
		results, err := future.Struct()
		if err != nil {
			return err
		}
		answer = stopAnswer{forced: results.Forced(), paused: results.Paused()}
		return nil
	})
	return answer, err
}
