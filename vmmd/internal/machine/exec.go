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

// maxCommands bounds the commands that run at once. Each can make us buffer a stream's window.
const maxCommands = 256

const (
	statusFailed = 125

	// pingTimeout is longer than the quoll command waits.
	pingTimeout = 2 * time.Second
)

func (m *Machine) serveClients() {
	slots := make(chan struct{}, maxCommands)
	for conn := range m.Clients {
		go func() {
			defer conn.Close()
			command, err := agent.CommandCodec.Receive(link.NewWire(conn, agentwire.MaxRequest))
			if err != nil {
				return
			}
			sink := client{agentwire.ExecWire(conn)}
			if command.Operation == agent.Operation_run || command.Operation == agent.Operation_clone {
				select {
				case slots <- struct{}{}:
					defer func() { <-slots }()
				default:
					_ = sink.Exit(statusFailed, fmt.Sprint("this VM is running ", maxCommands, " commands already; wait for one to end"))
					return
				}
			}
			if err := m.serve(command, conn, sink); err != nil {
				logs.Stderr.Warn("a command was cut off", logs.Err(err))
			}
		}()
	}
}

func (m *Machine) serve(command agent.Command, conn io.ReadWriteCloser, sink client) (err error) {
	switch command.Operation {
	case agent.Operation_run:
		return m.exec(command, conn, sink)
	case agent.Operation_clone:
		return m.guest.Exec(command, conn, sink)
	case agent.Operation_attach:
		return m.own.attach(command, conn)
	case agent.Operation_ping:
		err = m.ping()
	case agent.Operation_freeze:
		err = m.hold(agent.Request{Which: agent.RequestMsg_Which_freeze}, conn, sink)
	case agent.Operation_flush, agent.Operation_flushShared:
		err = m.hold(agent.Request{Which: agent.RequestMsg_Which_flush, Flush: command.Operation == agent.Operation_flush}, conn, sink)
	case agent.Operation_update:
		var setup agent.Setup
		if setup, err = agent.SetupCodec.Receive(link.NewWire(conn, agentwire.MaxRequest)); err == nil {
			err = m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_update, Update: &setup})
		}
	}
	if err != nil {
		return sink.Exit(statusFailed, err.Error())
	}
	return sink.Exit(0, "")
}

// hold keeps a request open for as long as the client stays.
func (m *Machine) hold(request agent.Request, conn io.Reader, sink client) error {
	return m.guest.Hold(request, func() {
		if sink.Consumed(0) == nil {
			_, _ = io.Copy(io.Discard, conn) // However the client goes, the guest thaws.
		}
	})
}

// ping has one question out at a time, so that a frozen guest piles up neither those nor clients.
func (m *Machine) ping() error {
	timeout, answered := time.After(pingTimeout), make(chan error, 1)
	select {
	case m.pinging <- struct{}{}:
		go func() {
			answered <- m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_hello})
			<-m.pinging
		}()
		select {
		case err := <-answered:
			return err
		case <-timeout:
		}
	case <-timeout:
	}
	return errors.New("the guest does not answer")
}

// A client is a guest.Sink that passes Outputs on to the quoll command.
type client struct{ wire *link.Wire }

func (c client) Data(channel agent.Channel, data []byte) error {
	return agentwire.SendData(c.wire, channel, data)
}
func (c client) Consumed(count uint32) error { return agentwire.SendConsumed(c.wire, count) }
func (c client) Exit(status uint8, failure string) error {
	return agentwire.SendExit(c.wire, status, failure)
}

// exec journals the program's name alone: arguments may hold what the user would not have kept.
func (m *Machine) exec(command agent.Command, inputs io.Reader, sink guest.Sink) error {
	event := audit.Event{Kind: audit.EventExec}
	if len(command.Args) > 0 {
		event.Command = command.Args[0]
	}
	m.Supervisor.Record(event)
	return m.guest.Exec(command, inputs, sink)
}
