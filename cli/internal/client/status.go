package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"quoll/cli/internal/store"
	"quoll/internal/hint"
	"quoll/schemas/agent"
	"quoll/schemas/control"
)

// The states of a VM, beside those that a supervisor reports.
const (
	Stopped      = "stopped"
	Unresponsive = "unresponsive"
)

// statusTimeout keeps one frozen VM from holding up a listing.
const statusTimeout = 1500 * time.Millisecond

// Status judges by the VM's locks whether it has a supervisor, and if so asks that for its state.
func Status(vm store.VM) control.Status {
	deadline := time.Now().Add(statusTimeout)
	for vm.Supervised() {
		status, err := askStatus(vm, time.Until(deadline))
		switch {
		case err == nil:
			return status
		case vm.Preparing():
			return control.Status{State: control.Starting}
		case time.Now().After(deadline):
			return control.Status{State: Unresponsive}
		}
		time.Sleep(10 * time.Millisecond)
	}
	if vm.InUse() {
		return control.Status{State: control.Stopping}
	}
	return control.Status{State: Stopped}
}

func askStatus(vm store.VM, timeout time.Duration) (control.Status, error) {
	conn, err := dialAnyVersion(vm)
	if err != nil {
		return control.Status{}, err
	}
	var status control.Status
	err = call(conn, timeout, func(ctx context.Context, supervisor control.Control) error {
		future, release := supervisor.Status(ctx, nil)
		defer release()
		message, err := future.Status().Struct()
		if err != nil {
			return err
		}
		status, err = control.StatusCodec.Extract(message)
		return err
	})
	return status, err
}

// Probe is like Status, but it pings the guest too: a VM whose guest is frozen is Unresponsive. It takes no longer.
func Probe(vm store.VM) control.Status {
	deadline := time.Now().Add(statusTimeout)
	status := Status(vm)
	if status.State != control.Running {
		return status
	}
	err := perform(vm, request{operation: agent.Operation_ping, deadline: deadline})
	switch {
	case err == nil, errors.Is(err, ErrOtherVersion):
		return status
	case errors.Is(err, os.ErrDeadlineExceeded):
		status.State = Unresponsive
		return status
	default:
		return Status(vm) // It is on its way down.
	}
}

// A PausedError says that a VM's guest is paused until the host's disk has room for its writes.
type PausedError struct{ VM, Reason string }

func (e *PausedError) Error() string { return e.Unwrap().Error() }

// Unwrap returns the same failure as a hint.Error.
func (e *PausedError) Unwrap() error {
	err := fmt.Errorf("%s is paused: %s", e.VM, e.Reason)
	return hint.Wrap(err, "make room, and it goes on by itself; `quoll df` shows what Quoll keeps")
}

// IsPaused reports whether err is a PausedError.
func IsPaused(err error) bool {
	_, paused := errors.AsType[*PausedError](err)
	return paused
}

// CheckNotPaused returns a PausedError if the VM is paused, and otherwise nil.
func CheckNotPaused(vm store.VM) error {
	if status := Status(vm); status.State == control.Paused {
		return &PausedError{VM: vm.Name, Reason: status.Reason}
	}
	return nil
}
