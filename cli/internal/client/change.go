package client

import (
	"context"
	"errors"
	"time"

	"quoll/cli/internal/store"
	"quoll/schemas/control"
)

// ErrNoChange means that a running VM is to stay as it is.
var ErrNoChange = errors.New("the change is not for this VM")

// changeTimeout is longer than a supervisor waits for a daemon to take a change.
const changeTimeout = 30 * time.Second

// Change returns once a change is in force, and reports whether the VM was running. It waits for one
// that is starting, whose settings may have been read already. build is called only for one that runs,
// and may fail with ErrNoChange.
func Change(vm store.VM, build func(store.Session) (control.Change, error)) (running bool, _ error) {
	for deadline := time.Now().Add(changeTimeout); vm.Supervised(); time.Sleep(20 * time.Millisecond) {
		switch Status(vm).State {
		case control.Starting: // Its supervisor bounds that.
			deadline = time.Now().Add(changeTimeout)
		case control.Running, control.Stopping:
			if err := send(vm, build); err == nil || vm.Supervised() {
				return true, err
			}
		case Unresponsive:
			if time.Now().After(deadline) {
				return true, errors.New("its supervisor does not answer")
			}
		}
	}
	return false, nil
}

func send(vm store.VM, build func(store.Session) (control.Change, error)) error {
	session, err := vm.Session()
	if err != nil {
		return err
	}
	change, err := build(session)
	if err != nil {
		return err
	}
	return call(vm, changeTimeout, func(ctx context.Context, supervisor control.Control) error {
		future, release := control.Changer(supervisor).Change(ctx, func(m control.ChangeMsg) error { return control.ChangeCodec.Insert(m, change) })
		defer release()
		_, err := future.Struct()
		return err
	})
}
