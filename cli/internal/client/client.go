// Package client talks to a running VM's supervisor over its control socket, and through it to vmmd.
//
// It trusts the supervisor. What vmmd says of the guest is only the guest's word, so every wait for it is bounded.
package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"quoll/cli/internal/store"
	"quoll/internal/hint"
	"quoll/internal/ipc/controlwire"
	"quoll/internal/ipc/link"
	"quoll/internal/vmdir"
	"quoll/schemas/control"
)

// ErrOtherVersion means that a VM runs under a build with another protocol. It can only be listed and stopped.
var ErrOtherVersion = errors.New("was started by another version of Quoll")

// CheckProtocol fails with ErrOtherVersion unless the VM's last start was by a build that speaks this one's protocol.
// Every function of this package that needs a running VM makes this check, except Status, Probe and Stop.
func CheckProtocol(vm store.VM) error {
	state, err := vm.RunState()
	if err != nil {
		return err
	}
	if state.Protocol != control.ProtocolVersion {
		err := fmt.Errorf("%s %w", vm.Name, ErrOtherVersion)
		return hint.Wrapf(err, "restart it: `quoll stop %s`, then `quoll start %[1]s`", vm.Name)
	}
	return nil
}

// socketAddr returns an address for the control socket in a VM's directory, which is valid while dir is open.
// A socket's address must be short, and the directory's path need not be.
func socketAddr(dir *os.File) *net.UnixAddr {
	path := dir.Name()
	if runtime.GOOS == "linux" {
		path = fmt.Sprint("/proc/self/fd/", dir.Fd())
	}
	return &net.UnixAddr{Net: "unix", Name: filepath.Join(path, vmdir.SocketName)}
}

// Listen makes the control socket, for a supervisor to inherit.
func Listen(runLock *store.RunLock) (*os.File, error) {
	dir, err := os.Open(runLock.Dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	addr := socketAddr(dir)
	_ = os.Remove(addr.Name) // There is one only if a supervisor was killed. If it stays, the next line fails.
	listener, err := net.ListenUnix("unix", addr)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(addr.Name, 0o600); err != nil {
		return nil, err
	}
	return listener.File()
}

// dialAnyVersion connects to a supervisor of any build. The caller has yet to send a Greeting.
func dialAnyVersion(vm store.VM) (*net.UnixConn, error) {
	dir, err := os.Open(vm.Dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return net.DialUnix("unix", nil, socketAddr(dir))
}

// dial connects to a supervisor that speaks this build's protocol. A start records its protocol before it listens,
// so checking after the connect never judges a VM by its previous run.
func dial(vm store.VM) (*net.UnixConn, error) {
	conn, err := dialAnyVersion(vm)
	if err != nil {
		return nil, err
	}
	if err := CheckProtocol(vm); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func greet(conn net.Conn, which control.GreetingMsg_Which) error {
	return control.GreetingCodec.Send(link.NewWire(conn, controlwire.MaxMessage), control.Greeting{Which: which})
}

// Exec returns a connection to vmmd, for one agent.Command.
func Exec(vm store.VM) (net.Conn, error) {
	conn, err := dial(vm)
	if err != nil {
		return nil, err
	}
	if err := greet(conn, control.GreetingMsg_Which_exec); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// call speaks RPC on a new connection, for up to timeout, and then closes it.
func call(socket net.Conn, timeout time.Duration, use func(context.Context, control.Control) error) error {
	defer socket.Close()
	if err := socket.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	if err := greet(socket, control.GreetingMsg_Which_control); err != nil {
		return err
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
