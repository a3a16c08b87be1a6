package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"quoll/cli/internal/store"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
	"quoll/schemas/control"
)

// changeTimeout is longer than a supervisor waits for a daemon to take a change.
const changeTimeout = 30 * time.Second

// IfRunning calls act if the VM runs, and reports whether it did. It waits for one that is
// starting, whose settings may have been read already.
func IfRunning(vm store.VM, act func(store.Session) error) (running bool, _ error) {
	for deadline := time.Now().Add(changeTimeout); vm.Supervised(); time.Sleep(20 * time.Millisecond) {
		switch Status(vm).State {
		case control.Starting: // Its supervisor bounds that.
			deadline = time.Now().Add(changeTimeout)
		case control.Running, control.Paused, control.Stopping:
			session, err := vm.Session()
			if err == nil {
				err = act(session)
			}
			if err == nil || vm.Supervised() {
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

// Change returns once a change is in force.
func Change(vm store.VM, change control.Change) error {
	return call(vm, changeTimeout, func(ctx context.Context, supervisor control.Control) error {
		future, release := control.Changer(supervisor).Change(ctx, func(m control.ChangeMsg) error { return control.ChangeCodec.Insert(m, change) })
		defer release()
		_, err := future.Struct()
		return err
	})
}

// Publish closes the supervisor's socket of that number, and has it serve this one instead, unless it is nil.
func Publish(vm store.VM, number int, socket *os.File) error {
	conn, err := dial(vm, control.Greeting{Publish: true, Port: uint8(number)})
	if err != nil {
		return err
	}
	defer conn.Close()
	var rights []byte
	if socket != nil {
		rights = syscall.UnixRights(int(socket.Fd()))
	}
	_ = conn.SetDeadline(time.Now().Add(changeTimeout)) // It is open.
	if _, _, err = conn.WriteMsgUnix([]byte{0}, rights, nil); err == nil {
		_, err = conn.Read([]byte{0})
	}
	return err
}

// UpdateGuest tells the agent of its new variables, certificates and ports.
func UpdateGuest(vm store.VM, setup agent.Setup) error {
	if err := CheckNotPaused(vm); err != nil {
		return err
	}
	return errand(vm, agent.Errand_update, time.Now().Add(changeTimeout), func(wire *link.Wire) error { return agent.SetupCodec.Send(wire, setup) })
}

// errand has vmmd do something other than run a command.
func errand(vm store.VM, kind agent.Errand, deadline time.Time, more func(*link.Wire) error) error {
	conn, err := Exec(vm)
	if err != nil {
		return err
	}
	defer conn.Close()
	output, err := askErrand(conn, kind, deadline, more)
	if err != nil {
		return err
	}
	return failureOf(output)
}

// askErrand returns vmmd's first answer.
func askErrand(conn net.Conn, kind agent.Errand, deadline time.Time, more func(*link.Wire) error) (agent.Output, error) {
	_ = conn.SetDeadline(deadline) // It is open.
	wire := link.NewWire(conn, agentwire.MaxRequest)
	err := agent.CommandCodec.Send(wire, agent.Command{Errand: kind})
	if err == nil && more != nil {
		err = more(wire)
	}
	if err != nil {
		return agent.Output{}, err
	}
	return link.Receive(wire, agent.ReadRootOutput)
}

// ErrUnknownErrand means that vmmd is of an older release.
var ErrUnknownErrand = errors.New("vmmd does not know that errand")

// freezeTimeout leaves a guest time to flush all of its memory.
const freezeTimeout = 2 * time.Minute

// Freeze returns when the guest says that it has flushed its disk. It is to write no more until the connection closes.
func Freeze(ctx context.Context, vm store.VM) (io.Closer, error) {
	return hold(ctx, vm, agent.Errand_freeze, freezeTimeout)
}

// hold returns when the guest has agreed to an errand that lasts until the connection closes.
func hold(ctx context.Context, vm store.VM, kind agent.Errand, timeout time.Duration) (io.Closer, error) {
	conn, err := Exec(vm)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	output, err := askErrand(conn, kind, time.Now().Add(timeout), nil)
	if err == nil && output.Which() == agent.Output_Which_exit {
		err = cmp.Or(failureOf(output), ErrUnknownErrand)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func failureOf(output agent.Output) error {
	if output.Which() != agent.Output_Which_exit || output.Exit().Status() == 0 {
		return nil
	}
	failure, _ := output.Exit().Error() // vmmd has checked it.
	return errors.New(failure)
}
