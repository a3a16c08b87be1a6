package vm

import (
	"context"
	"errors"
	"iter"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"capnproto.org/go/capnp/v3"

	"quoll/internal/audit"
	"quoll/internal/ipc/controlwire"
	schema "quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/internal/spawn"
	"quoll/schemas/control"
	"quoll/schemas/handoff"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/floor"
)

// clientTimeout bounds a client's greeting, and a daemon's taking of a client or a change.
const clientTimeout = 10 * time.Second

// ServeControl answers the control socket. The function that it returns stops that, after giving
// the clients a moment to hear their last answers.
func (v *VM) ServeControl(listener *net.UnixListener) (finish func()) {
	var clients sync.WaitGroup
	clients.Go(func() {
		for conn := range accepted(listener.AcceptUnix) {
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
		done, finished := context.WithTimeout(context.Background(), time.Second)
		go func() { clients.Wait(); finished() }()
		<-done.Done()
	}
}

func (v *VM) serveClient(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	ours := false
	if err != nil || raw.Control(func(fd uintptr) { ours = peerIs(int(fd), os.Geteuid()) }) != nil || !ours {
		return errors.New("it is another user's")
	}
	_ = conn.SetReadDeadline(time.Now().Add(clientTimeout))
	switch greeting, err := control.GreetingCodec.Receive(schema.NewWire(conn, controlwire.MaxGreeting)); {
	case err != nil:
		return err
	case greeting.Publish:
		return v.ports.replace(greeting.Port, conn)
	case !greeting.Exec:
		_ = conn.SetReadDeadline(time.Time{})
		<-schema.Serve(conn, capnp.Client(control.Changer_ServerToClient(controller{v}))).Done()
		return nil
	}
	return v.clients.pass(handoff.Message{Which: handoff.MessageMsg_Which_client}, conn)
}

// accepted yields connections until their listener is closed.
func accepted[C net.Conn](accept func() (C, error)) iter.Seq[C] {
	return func(yield func(C) bool) {
		for {
			if conn, err := accept(); errors.Is(err, net.ErrClosed) || err == nil && !yield(conn) {
				return
			} else if err != nil {
				time.Sleep(100 * time.Millisecond) // Out of descriptors, for now.
			}
		}
	}
}

// A controller is all that the quoll command can ask of the supervisor.
type controller struct{ vm *VM }

func (c controller) Status(_ context.Context, call control.Control_status) error {
	status := control.Status{State: control.Starting, Processes: []control.Process{{Role: supervisor, Pid: int32(os.Getpid()), Digest: c.vm.plan.Digest}}}
	switch paused := c.vm.pauseReason(); {
	case paused != "" && !c.vm.ending.isSet():
		status.State, status.Reason = control.Paused, paused
	case c.vm.stopping.isSet() || c.vm.ending.isSet():
		status.State = control.Stopping
	case c.vm.running.isSet():
		status.State = control.Running
	}
	for _, one := range c.vm.snapshot() {
		p := one.Process
		status.Processes = append(status.Processes, control.Process{
			Role: one.Role, Pid: int32(p.Pid), Digest: one.Jail.Digest,
			LandlockABI: p.LandlockABI, Namespaces: p.Namespaces, Cgroup: one.Cgroup,
		})
	}
	return answer(call.AllocResults, control.Control_status_Results_TypeID, struct{ Status control.Status }{status})
}

func (c controller) Stop(_ context.Context, call control.Control_stop) error {
	call.Go()
	if call.Args().Force() {
		c.vm.stopping.set()
		c.vm.Kill("the stop was forced")
	}
	c.vm.Stop()
	type results struct{ Forced, Paused bool }
	for {
		select {
		case <-c.vm.ended.Done():
			return answer(call.AllocResults, control.Control_stop_Results_TypeID, results{Forced: c.vm.forced})
		case <-time.After(pausedPollInterval):
			if !c.vm.ending.isSet() && c.vm.pauseReason() != "" && c.vm.checkReserve() < 0 {
				return answer(call.AllocResults, control.Control_stop_Results_TypeID, results{Paused: true})
			}
		}
	}
}

func (c controller) Change(_ context.Context, call control.Changer_change) error {
	change, err := control.ChangeCodec.Extract(call.Args())
	if err == nil && change.Role != "" {
		err = c.vm.change(change)
	}
	if err == nil && change.Kind != "" {
		c.vm.journal.Record(audit.Event{Kind: change.Kind, Target: change.Target, Reason: change.Note})
	}
	return err
}

// change hands a change to a daemon, and keeps it for that daemon's successors.
func (v *VM) change(change control.Change) error {
	v.spawning.Lock()
	defer v.spawning.Unlock()
	i := slices.IndexFunc(v.plan.Programs, func(p plan.Program) bool { return p.Role == change.Role })
	c := v.children[change.Role] // Only a spawn writes the map.
	if c == nil || len(v.plan.Programs[i].Settings) > spawn.MaxMessage/2 {
		return errors.New("it can take no more changes")
	} else if change.Role == netd {
		v.floor.Store(floor.New(change.Floor))
	}
	v.plan.Programs[i].Settings = slices.Concat(v.plan.Programs[i].Settings, change.Settings)
	for _, blob := range [][]byte{slices.Clone(change.Settings), nil} { // It asks for the second once the first is in force.
		select {
		case c.Changes <- blob:
		case <-c.Exited:
		case <-time.After(clientTimeout):
			c.Kill()
		}
	}
	return nil
}
