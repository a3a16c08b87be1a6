package machine

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
	"quoll/schemas/output"
)

const (
	// attachedPatience is how long a client that does not read can hold the command up. Then it is dropped.
	attachedPatience = 10 * time.Second
)

// An ownCommand is the one that the VM was created with. It is a guest.Sink.
type ownCommand struct {
	inputs *link.Wire // nil if the VM has no command
	stdin  bool       // whether a client's reaches the command
	kept   *link.Wire
	log    io.Writer
	ending string

	mu       sync.Mutex
	attached io.ReadWriteCloser
}

// startCommand returns a channel that says how the command ended.
func (m *Machine) startCommand() <-chan string {
	inputs, toCommand := net.Pipe()
	logged, toLog := io.Pipe()
	go new(Transcript).Log("output", logged)
	m.own = ownCommand{inputs: agentwire.ExecWire(toCommand), stdin: m.KeepStdin, kept: link.NewWire(m.Output, int(output.MaxMessage)), log: toLog}
	if !m.KeepStdin {
		go func() {
			_ = link.Send(m.own.inputs, agent.NewRootInput, func(i agent.Input) error { i.SetEndStdin(); return nil })
		}() // exec says if it is cut off.
	}
	finished := make(chan string, 1)
	go func() {
		defer inputs.Close()
		defer toLog.Close()
		if err := m.exec(*m.Command, inputs, &m.own); err != nil {
			m.own.ending = fmt.Sprint("its command was cut off: ", err)
		}
		finished <- m.own.ending
	}()
	return finished
}

func (o *ownCommand) Data(channel agent.Channel, data []byte) error {
	for piece := range slices.Chunk(data, int(output.MaxData)) {
		// Without a supervisor nothing is kept, and the guest is on its way down.
		_ = output.ChunkCodec.Send(o.kept, output.Chunk{Data: piece, Stderr: channel == agent.Channel_stderr})
	}
	o.tell(func(c client) error { return c.Data(channel, data) })
	_, err := o.log.Write(data)
	return err
}

func (o *ownCommand) Consumed(count uint32) error {
	o.tell(func(c client) error { return c.Consumed(count) })
	return nil
}

func (o *ownCommand) Exit(status uint8, failure string) error {
	o.ending = strings.TrimSuffix(fmt.Sprintf("its command exited with status %d: %s", status, failure), ": ")
	o.tell(func(c client) error { return c.Exit(status, failure) })
	return nil
}

func (o *ownCommand) tell(send func(client) error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tellLocked(send)
}

func (o *ownCommand) tellLocked(send func(client) error) {
	conn := o.attached
	if conn == nil {
		return
	}
	defer time.AfterFunc(attachedPatience, func() { _ = conn.Close() }).Stop()
	if send(client{agentwire.ExecWire(conn)}) != nil {
		o.attached = nil
	}
}

// attach passes on a client's input and its terminal's size, until it goes. Its going is nothing to the command.
func (o *ownCommand) attach(command agent.Command, conn io.ReadWriteCloser) error {
	wire := agentwire.ExecWire(conn)
	if o.inputs == nil {
		return agentwire.SendExit(wire, statusFailed, "this VM runs no command of its own")
	}
	o.mu.Lock()
	o.tellLocked(func(c client) error { return c.Exit(statusFailed, "another `quoll attach` has taken over") })
	o.attached = conn
	o.mu.Unlock()
	var err error
	if command.Terminal {
		err = link.Send(o.inputs, agent.NewRootInput, agentwire.Resize(command.Rows, command.Columns))
	}
	for err == nil {
		var input agent.Input
		switch input, err = link.Receive(wire, agent.ReadRootInput); {
		case err != nil:
		case input.Which() == agent.Input_Which_resize:
			err = link.Send(o.inputs, agent.NewRootInput, agentwire.Resize(input.Resize().Rows(), input.Resize().Columns()))
		case input.Which() == agent.Input_Which_stdin && o.stdin:
			data, _ := input.Stdin() // What cannot be read is empty.
			err = link.Send(o.inputs, agent.NewRootInput, func(i agent.Input) error { return i.SetStdin(data) })
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
