package machine

import (
	"errors"
	"fmt"
	"io"
	"time"

	"quoll/internal/audit"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/schemas/agent"
	"quoll/vmmd/internal/guest"
)

const (
	// maxCommands bounds the commands that run at once. Each can make us buffer a stream's window.
	maxCommands = 256

	// statusFailed is the exit status of an operation that Quoll could not carry out.
	statusFailed = 125

	// pingTimeout is longer than the quoll command waits.
	pingTimeout = 2 * time.Second
)

var errNoAnswer = errors.New("the guest does not answer")

// serveClients serves the quoll command's connections, each of which asks for one operation.
func (m *Machine) serveClients() {
	commandSlots := make(chan struct{}, maxCommands)
	for conn := range m.Clients {
		go m.serveClient(conn, commandSlots)
	}
}

func (m *Machine) serveClient(conn io.ReadWriteCloser, commandSlots chan struct{}) {
	defer conn.Close()
	command, err := agent.CommandCodec.Receive(link.NewWire(conn, agentwire.MaxRequest))
	if err != nil {
		return
	}
	sink := newClientSink(conn)
	if command.Operation == agent.Operation_run || command.Operation == agent.Operation_clone {
		select {
		case commandSlots <- struct{}{}:
			defer func() { <-commandSlots }()
		default:
			refusal := fmt.Sprintf("this VM is running %d commands already; wait for one to end", maxCommands)
			_ = sink.Exit(statusFailed, refusal) // The client may have gone.
			return
		}
	}
	if err := m.perform(command, conn, sink); err != nil {
		logs.Stderr.Warn("a command was cut off", logs.Err(err))
	}
}

// perform fails only if the client did not get an exit.
func (m *Machine) perform(command agent.Command, conn io.ReadWriteCloser, sink clientSink) error {
	switch command.Operation {
	case agent.Operation_run:
		return m.exec(command, conn, sink)
	case agent.Operation_clone:
		return m.guest.Exec(command, conn, sink)
	case agent.Operation_attach:
		return m.own.attach(command, conn)
	case agent.Operation_ping:
		return sink.exitWith(m.ping())
	case agent.Operation_update:
		return sink.exitWith(m.update(conn))
	case agent.Operation_syncShares:
		return sink.exitWith(m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_syncShares}))
	case agent.Operation_freeze:
		return sink.exitWith(m.hold(agent.Request{Which: agent.RequestMsg_Which_freeze}, conn, sink))
	case agent.Operation_flush, agent.Operation_flushShared:
		ownDisk := command.Operation == agent.Operation_flush
		return sink.exitWith(m.hold(agent.Request{Which: agent.RequestMsg_Which_flush, Flush: ownDisk}, conn, sink))
	default:
		return sink.exitWith(fmt.Errorf("there is no operation %d", command.Operation))
	}
}

// exec journals the program's name alone: arguments may hold what the user would not want kept.
func (m *Machine) exec(command agent.Command, inputs io.Reader, sink guest.Sink) error {
	event := audit.Event{Kind: audit.EventExec}
	if len(command.Args) > 0 {
		event.Command = command.Args[0]
	}
	if command.Session != agent.Session_join {
		m.Supervisor.Record(event)
	}
	return m.guest.Exec(command, inputs, sink)
}

// update passes the client's Setup on to the guest.
func (m *Machine) update(conn io.ReadWriter) error {
	setup, err := agent.SetupCodec.Receive(link.NewWire(conn, agentwire.MaxRequest))
	if err != nil {
		return err
	}
	return m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_update, Update: &setup})
}

// hold tells the client when the guest has agreed to a request, and keeps that open for as long as the client stays.
func (m *Machine) hold(request agent.Request, conn io.Reader, sink clientSink) error {
	return m.guest.Hold(request, func() {
		if sink.Consumed(0) == nil {
			_, _ = io.Copy(io.Discard, conn) // However the client goes, the guest thaws.
		}
	})
}

// ping has one question out at a time, so that a frozen guest piles up neither questions nor clients.
func (m *Machine) ping() error {
	timeout := time.After(pingTimeout)
	select {
	case m.pingSlot <- struct{}{}:
	case <-timeout:
		return errNoAnswer
	}
	answered := make(chan error, 1)
	go func() {
		answered <- m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_hello})
		<-m.pingSlot
	}()
	select {
	case err := <-answered:
		return err
	case <-timeout:
		return errNoAnswer
	}
}

// A clientSink is a guest.Sink that passes Outputs on to the quoll command.
type clientSink struct{ wire *link.Wire }

func newClientSink(conn io.ReadWriter) clientSink { return clientSink{wire: agentwire.ExecWire(conn)} }

func (c clientSink) Data(channel agent.Channel, data []byte) error {
	return agentwire.SendData(c.wire, channel, data)
}

func (c clientSink) Consumed(count uint32) error { return agentwire.SendConsumed(c.wire, count) }

func (c clientSink) Exit(status uint8, failure string) error {
	return agentwire.SendExit(c.wire, status, failure)
}

// exitWith sends the exit of an operation that has ended with that error, or with none.
func (c clientSink) exitWith(err error) error {
	if err != nil {
		return c.Exit(statusFailed, err.Error())
	}
	return c.Exit(0, "")
}
