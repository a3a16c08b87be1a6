// Package serve is all of vmmd but its choice of hypervisor.
package serve

import (
	"context"
	"errors"
	"io"
	"runtime/debug"
	"time"

	"quoll/internal/ipc/daemon"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/rights"
	"quoll/internal/logs"
	"quoll/schemas/agent"
	"quoll/schemas/control"
	"quoll/schemas/handoff"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
	"quoll/vmmd/internal/machine"
	"quoll/vmmd/internal/wallclock"
)

// A Host is what a driver can ask of the supervisor.
type Host struct {
	Spawn hypervisor.Spawn
	// FilesWire returns the hypervisor's end of the file wire, or nil if it has been taken. Only a supervisor with no connect filter answers.
	FilesWire func() io.ReadWriteCloser
}

// A Driver prepares a hypervisor, and returns too what the guest writes on its console.
type Driver func(settings.Vmmd, Host) (_ hypervisor.Hypervisor, console io.Reader, _ error)

// memoryBudget is above what the most commands can hold, when nobody reads their output. It keeps garbage from adding to that.
const memoryBudget = 64 << 20

// Main does not return.
func Main(driver Driver) {
	debug.SetMemoryLimit(memoryBudget)
	supervisor, config, err := daemon.Connect(settings.VmmdCodec)
	if err != nil {
		logs.Stderr.Exit(err)
	}
	parent := parent{control.VmmdParent(supervisor.Client)}
	reason, err := run(supervisor, parent, config, driver)
	if err != nil {
		reason = err.Error()
	}
	parent.ending(reason, errors.Is(err, machine.ErrSilent))
	logs.Stderr.Exit(err)
}

func run(supervisor *daemon.Supervisor, parent parent, config settings.Vmmd, driver Driver) (_ string, err error) {
	clients, filesWire := passedIn()
	m := machine.Machine{
		Supervisor: reporter{supervisor, parent}, Deadlines: machine.DeadlinesFor(config.Trial), Timeout: time.Duration(config.TimeoutNanos),
		Clients: clients, Stop: parent.stop(), Output: link.InheritedSocket("output"), KeepStdin: config.KeepStdin,
	}
	if m.ClockJumps, err = wallclock.Jumps(); err != nil {
		return "", err
	}
	if m.Setup, err = agent.SetupCodec.Unmarshal(config.Setup); err != nil {
		return "", err
	}
	if len(config.Command) > 0 {
		command, err := agent.CommandCodec.Unmarshal(config.Command)
		if err != nil {
			return "", err
		}
		m.Command = &command
	}
	var said io.Reader
	if m.Hypervisor, said, err = driver(config, Host{parent.spawn, filesWire}); err != nil {
		return "", err
	}
	if saving := link.InheritedSocket("saving"); config.Template == settings.Template_save {
		m.Save = func() error { return m.Hypervisor.(hypervisor.Saver).Save(link.InheritedFile("template"), saving) }
	} else {
		_ = saving.Close()
	}
	var console machine.Transcript
	logged := make(chan struct{})
	go func() {
		console.Log("console", said)
		close(logged)
	}()
	reason, err := m.Run()
	if errors.Is(err, machine.ErrReset) {
		select {
		case <-logged:
		case <-time.After(time.Second):
		}
	}
	return reason, console.Explain(err)
}

// maxWaitingClients may come while the guest boots, without holding up the file wire behind them.
const maxWaitingClients = 64

// wireTimeout bounds the wait for the file wire. A datagram link does not tell that the supervisor has gone.
const wireTimeout = 30 * time.Second

// passedIn yields the connections that the supervisor passes in.
func passedIn() (_ <-chan io.ReadWriteCloser, filesWire func() io.ReadWriteCloser) {
	clients, wires := make(chan io.ReadWriteCloser, maxWaitingClients), make(chan io.ReadWriteCloser, 1)
	supervisor := rights.NewHandoff(link.InheritedSocket("clients"))
	go func() {
		defer close(clients)
		defer close(wires)
		for {
			message, socket, err := supervisor.Receive()
			switch {
			case err != nil:
				return
			case message.Which == handoff.MessageMsg_Which_client && socket != nil:
				clients <- socket
			case message.Which == handoff.MessageMsg_Which_filesWire && socket != nil:
				wires <- socket
			case message.Which == handoff.MessageMsg_Which_filesWire:
				wires <- nil
			}
		}
	}()
	return clients, func() io.ReadWriteCloser {
		if supervisor.Send(handoff.Message{Which: handoff.MessageMsg_Which_filesWire}) != nil {
			return nil
		}
		select {
		case wire := <-wires:
			return wire
		case <-time.After(wireTimeout):
			return nil
		}
	}
}

// A reporter is a machine.Supervisor.
type reporter struct {
	*daemon.Supervisor
	parent parent
}

func (r reporter) AwaitRoom() error {
	future, release := r.parent.client.AwaitRoom(context.Background(), nil)
	defer release()
	_, err := future.Struct()
	return err
}

type parent struct{ client control.VmmdParent }

func (p parent) spawn(args []string) error {
	future, release := p.client.SpawnHypervisor(context.Background(), func(params control.VmmdParent_spawnHypervisor_Params) error {
		list, err := params.NewArgs(int32(len(args)))
		for i := 0; err == nil && i < len(args); i++ {
			err = list.Set(i, args[i])
		}
		return err
	})
	defer release()
	_, err := future.Struct()
	return err
}

// stop closes when the supervisor asks for a shutdown, or dies.
func (p parent) stop() <-chan struct{} {
	future, _ := p.client.AwaitStop(context.Background(), nil)
	return future.Done()
}

func (p parent) ending(reason string, silent bool) {
	future, release := p.client.Ending(context.Background(), func(params control.VmmdParent_ending_Params) error {
		params.SetSilentGuest(silent)
		return params.SetReason(reason)
	})
	defer release()
	<-future.Done()
}
