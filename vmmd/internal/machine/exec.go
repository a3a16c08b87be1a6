package machine

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"quoll/schemas/agent"
	"quoll/schemas/control"
	"quoll/schemas/link"
	"quoll/schemas/logs"
	"quoll/vmmd/internal/guest"
)

// maxCommands bounds the commands that run at once. Each can make us buffer a stream's window.
const maxCommands = 256

func (m *Machine) serveClients() {
	slots := make(chan struct{}, maxCommands)
	for conn := range m.Clients {
		go func() {
			defer conn.Close()
			command, err := agent.CommandCodec.Receive(link.NewWire(conn, agent.MaxRequest))
			if err != nil {
				return
			}
			sink := client{agent.ExecWire(conn)}
			select {
			case slots <- struct{}{}:
				defer func() { <-slots }()
			default:
				_ = sink.Exit(125, fmt.Sprint("this VM is running ", maxCommands, " commands already; wait for one to end"))
				return
			}
			if err := m.exec(command, conn, sink); err != nil {
				logs.Stderr.Warn("a command was cut off", logs.Err(err))
			}
		}()
	}
}

// A client is a guest.Sink that passes Outputs on to the quoll command.
type client struct{ wire *link.Wire }

func (c client) Data(channel agent.Channel, data []byte) error {
	return agent.SendData(c.wire, channel, data)
}
func (c client) Consumed(count uint32) error { return agent.SendConsumed(c.wire, count) }
func (c client) Exit(status uint8, failure string) error {
	return agent.SendExit(c.wire, status, failure)
}

// runCommand runs the VM's own command, with no input, and says how it ended.
func (m *Machine) runCommand() string {
	endStdin, err := link.Build(agent.NewRootInput, func(i agent.Input) error { i.SetEndStdin(); return nil })
	never, hold := io.Pipe()
	defer hold.Close()
	output, sink := io.Pipe()
	defer sink.Close()
	go new(Transcript).Log("output", output)
	result := &logged{output: sink}
	if err == nil {
		err = m.exec(*m.Command, io.MultiReader(bytes.NewReader(endStdin), never), result)
	}
	if err != nil {
		return fmt.Sprint("its command was cut off: ", err)
	}
	return result.ending
}

// logged is a guest.Sink for a command that nobody is attached to.
type logged struct {
	output io.Writer
	ending string
}

func (l *logged) Data(_ agent.Channel, data []byte) error {
	_, err := l.output.Write(data)
	return err
}

func (l *logged) Consumed(uint32) error { return nil }

func (l *logged) Exit(status uint8, failure string) error {
	l.ending = strings.TrimSuffix(fmt.Sprintf("its command exited with status %d: %s", status, failure), ": ")
	return nil
}

// exec journals the program's name alone: arguments may hold what the user would not have kept.
func (m *Machine) exec(command agent.Command, inputs io.Reader, sink guest.Sink) error {
	event := control.Event{Kind: control.EventExec}
	if len(command.Args) > 0 {
		event.Command = command.Args[0]
	}
	m.Supervisor.Record(event)
	return m.guest.Exec(command, inputs, sink)
}
