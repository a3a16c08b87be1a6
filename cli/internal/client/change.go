package client

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"quoll/cli/internal/store"
	"quoll/internal/ipc/controlwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/control"
)

// changeTimeout is longer than a supervisor waits for a daemon to take a change.
const changeTimeout = 30 * time.Second

// IfRunning calls act if the VM runs, and reports whether it does. It waits for a VM that is starting, because that
// may have read its settings already. A failure counts only if the VM still runs afterwards.
func IfRunning(vm store.VM, act func(store.RunState) error) (running bool, _ error) {
	deadline := time.Now().Add(changeTimeout)
	for vm.Supervised() {
		switch Status(vm).State {
		case control.Starting:
			deadline = time.Now().Add(changeTimeout) // Its supervisor bounds how long a start takes.
		case control.Running, control.Paused, control.Stopping:
			err := actOnRunning(vm, act)
			if err == nil || vm.Supervised() {
				return true, err
			}
		case Unresponsive:
			if time.Now().After(deadline) {
				return true, errors.New("its supervisor does not answer")
			}
		}
		time.Sleep(20 * time.Millisecond)
	}
	return false, nil
}

func actOnRunning(vm store.VM, act func(store.RunState) error) error {
	if err := CheckProtocol(vm); err != nil {
		return err
	}
	state, err := vm.RunState()
	if err != nil {
		return err
	}
	return act(state)
}

// Change sends the supervisor a change of settings or lines for the journal, and returns once that is in force.
func Change(vm store.VM, change control.Change) error {
	conn, err := dial(vm)
	if err != nil {
		return err
	}
	return call(conn, changeTimeout, func(ctx context.Context, supervisor control.Control) error {
		future, release := supervisor.Change(ctx, func(params control.ChangeMsg) error {
			return control.ChangeCodec.Insert(params, change)
		})
		defer release()
		_, err := future.Struct()
		return err
	})
}

// Publish has the supervisor close its published socket of that number, and serve socket instead unless that is nil.
func Publish(vm store.VM, number int, socket *os.File) error {
	greeting, err := control.GreetingCodec.Marshal(control.Greeting{
		Which:   control.GreetingMsg_Which_publish,
		Publish: uint8(number),
	})
	if err != nil {
		return err
	}
	var attached []byte
	if socket != nil {
		attached = syscall.UnixRights(int(socket.Fd()))
	}

	conn, err := dial(vm)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(changeTimeout)); err != nil {
		return err
	}
	if _, _, err := conn.WriteMsgUnix(greeting, attached, nil); err != nil {
		return err
	}
	answer, err := control.PublishedCodec.Receive(link.NewWire(conn, controlwire.MaxMessage))
	if err != nil {
		return err
	}
	if answer.Error != "" {
		return errors.New(answer.Error)
	}
	return nil
}
