// Package client talks to a VM's supervisor over its control socket.
package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"quoll/cli/internal/store"
	"quoll/internal/ipc/controlwire"
	"quoll/internal/ipc/link"
	"quoll/internal/vmdir"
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

// atSocket calls use with a name for the control socket. A socket's name must be short, and the
// folder's need not be.
func atSocket(vm store.VM, use func(*net.UnixAddr) error) error {
	folder, err := os.Open(vm.Folder)
	if err != nil {
		return err
	}
	defer folder.Close()
	name := vm.Folder
	if runtime.GOOS == "linux" {
		name = fmt.Sprint("/proc/self/fd/", folder.Fd())
	}
	return use(&net.UnixAddr{Net: "unix", Name: filepath.Join(name, vmdir.SocketName)})
}

// Listen makes the control socket, for a supervisor to inherit.
func Listen(claim *store.Claim) (socket *os.File, err error) {
	err = atSocket(claim.VM, func(addr *net.UnixAddr) error {
		_ = os.Remove(addr.Name) // A supervisor that was killed leaves it.
		listener, err := net.ListenUnix("unix", addr)
		if err != nil {
			return err
		}
		defer listener.Close()
		listener.SetUnlinkOnClose(false)
		socket, err = listener.File()
		return errors.Join(err, os.Chmod(addr.Name, 0o600))
	})
	return socket, err
}

func dial(vm store.VM, greeting control.Greeting) (conn *net.UnixConn, err error) {
	err = atSocket(vm, func(addr *net.UnixAddr) error {
		conn, err = net.DialUnix("unix", nil, addr)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := control.GreetingCodec.Send(link.NewWire(conn, controlwire.MaxGreeting), greeting); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// Exec returns a connection to vmmd, for one command.
func Exec(vm store.VM) (net.Conn, error) { return dial(vm, control.Greeting{Exec: true}) }

func call(vm store.VM, timeout time.Duration, use func(context.Context, control.Control) error) error {
	socket, err := dial(vm, control.Greeting{})
	if err != nil {
		return err
	}
	if err := socket.SetDeadline(time.Now().Add(timeout)); err != nil {
		return errors.Join(err, socket.Close())
	}
	conn := link.Connect(socket)
	defer conn.Close()
	ctx := context.Background()
	supervisor := control.Control(conn.Bootstrap(ctx))
	if err := supervisor.Resolve(ctx); err != nil {
		return err
	}
	return use(ctx, supervisor)
}

// Status judges by the VM's locks whether it has a supervisor, and if so asks it.
func Status(vm store.VM) control.Status {
	for deadline := time.Now().Add(statusTimeout); vm.Supervised(); time.Sleep(10 * time.Millisecond) {
		var status control.Status
		err := call(vm, time.Until(deadline), func(ctx context.Context, supervisor control.Control) error {
			future, release := supervisor.Status(ctx, nil)
			defer release()
			message, err := future.Status().Struct()
			if err == nil {
				status, err = control.StatusCodec.Extract(message)
			}
			return err
		})
		switch {
		case err == nil:
			return status
		case vm.Preparing():
			return control.Status{State: control.Starting}
		case time.Now().After(deadline):
			return control.Status{State: Unresponsive}
		}
	}
	if vm.InUse() {
		return control.Status{State: control.Stopping}
	}
	return control.Status{State: Stopped}
}

// Probe is Status, but a VM whose guest is frozen is unresponsive too. It takes no longer.
func Probe(vm store.VM) control.Status {
	deadline := time.Now().Add(statusTimeout)
	status := Status(vm)
	if session, _ := vm.Session(); status.State != control.Running || session.Settings == nil { // The first release takes no errands.
		return status
	}
	if err := errand(vm, agent.Errand_ping, deadline, nil); errors.Is(err, os.ErrDeadlineExceeded) {
		status.State = Unresponsive
	} else if err != nil {
		return Status(vm) // It is on its way down.
	}
	return status
}

// StopTime is longer than a supervisor, or vmmd without one, takes to stop a guest.
const StopTime = time.Minute

// forcePatience is how long a supervisor has to obey a forced stop, before it is killed.
const forcePatience = 5 * time.Second

// Stop returns when nothing holds the VM, and reports whether the guest had to be cut off. It fails with
// a PausedError if the host has no room for the guest's last writes. The guest then shuts down once it has.
func Stop(vm store.VM, force bool) (forced bool, err error) {
	began, answered, paused := time.Now(), false, false
	deadline, answerBy := began.Add(StopTime), began.Add(StopTime)
	if force {
		answerBy = began.Add(forcePatience)
	}
	for ; vm.InUse(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return forced, fmt.Errorf("%s did not stop within %s\nhint: `quoll stop -f %[1]s` cuts its power", vm.Name, StopTime)
		} else if force && !answered && time.Now().After(answerBy) {
			// Its children are in its process group.
			if pid := vm.SupervisorPid(); pid > 1 && syscall.Kill(-pid, syscall.SIGKILL) == nil {
				forced, answered = true, true
			}
		}
		answered = answered || call(vm, max(time.Until(answerBy), time.Second), func(ctx context.Context, supervisor control.Control) error {
			future, release := supervisor.Stop(ctx, func(p control.Control_stop_Params) error { p.SetForce(force); return nil })
			defer release()
			results, err := future.Struct()
			forced = err == nil && results.Forced()
			paused = err == nil && results.Paused()
			return err
		}) == nil
		if paused {
			return false, &PausedError{vm.Name, "the host's disk has no room for its last writes"}
		}
	}
	return forced, nil
}
