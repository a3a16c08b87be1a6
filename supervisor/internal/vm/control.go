package vm

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"capnproto.org/go/capnp/v3"

	"quoll/schemas/control"
	schema "quoll/schemas/link"
	"quoll/schemas/logs"
)

// clientTimeout bounds a client's greeting, and vmmd's taking of it.
const clientTimeout = 10 * time.Second

// ServeControl answers the control socket. The function that it returns stops that, after giving
// the clients a moment to hear their last answers.
func (v *VM) ServeControl(listener *net.UnixListener) (finish func()) {
	var clients sync.WaitGroup
	clients.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(100 * time.Millisecond) // Out of descriptors, for now.
				continue
			}
			clients.Go(func() {
				defer conn.Close()
				if err := v.serveClient(conn); err != nil {
					v.log.Warn("dropped a client", logs.Err(err))
				}
			})
		}
	})
	return func() {
		_ = listener.Close()
		done := newLatch()
		go func() { clients.Wait(); done.set() }()
		time.AfterFunc(time.Second, done.set)
		<-done.c
	}
}

func (v *VM) serveClient(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	ours := false
	if err := raw.Control(func(fd uintptr) { ours = peerIs(int(fd), os.Geteuid()) }); err != nil || !ours {
		return errors.New("it is another user's")
	}
	_ = conn.SetReadDeadline(time.Now().Add(clientTimeout))
	greeting, err := control.GreetingCodec.Receive(schema.NewWire(conn, control.MaxGreeting))
	if err != nil {
		return err
	}
	if !greeting.Exec {
		_ = conn.SetReadDeadline(time.Time{})
		<-schema.Serve(conn, capnp.Client(control.Control_ServerToClient(controller{v}))).Done()
		return nil
	}
	_ = v.clients.SetWriteDeadline(time.Now().Add(clientTimeout))
	var sendErr error
	err = raw.Control(func(fd uintptr) { _, _, sendErr = v.clients.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(fd)), nil) })
	return errors.Join(err, sendErr)
}

// A controller is all that the quoll command can ask of the supervisor.
type controller struct{ vm *VM }

func (c controller) Status(_ context.Context, call control.Control_status) error {
	status := control.Status{State: control.Starting, Processes: []control.Process{{Role: supervisor, Pid: int32(os.Getpid()), Digest: c.vm.plan.Digest}}}
	if c.vm.stopping.isSet() || c.vm.ending.isSet() {
		status.State = control.Stopping
	} else if c.vm.running.isSet() {
		status.State = control.Running
	}
	for _, child := range c.vm.snapshot() {
		p, program := child.process, child.program
		status.Processes = append(status.Processes, control.Process{
			Role: program.Role, Pid: int32(p.Pid), Digest: program.Jail.Digest,
			LandlockABI: p.LandlockABI, Namespaces: p.Namespaces, Cgroup: program.Cgroup,
		})
	}
	results, err := call.AllocResults()
	if err != nil {
		return err
	}
	message, err := results.NewStatus()
	if err != nil {
		return err
	}
	return control.StatusCodec.Insert(message, status)
}

func (c controller) Stop(_ context.Context, call control.Control_stop) error {
	call.Go()
	if call.Args().Force() {
		c.vm.Kill("the stop was forced")
	}
	c.vm.Stop()
	<-c.vm.ended.c
	results, err := call.AllocResults()
	if err == nil {
		results.SetForced(c.vm.forced)
	}
	return err
}
