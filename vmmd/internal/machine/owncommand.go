package machine

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
	"quoll/schemas/output"
)

// attachedTimeout is how long an attached client that does not read can hold the command up. Then it is dropped.
const attachedTimeout = 10 * time.Second

// An ownCommand is the command that the VM was created with. It is a guest.Sink, which gives the command's output to
// the supervisor, to the log, and to the client that is attached, if one is.
type ownCommand struct {
	inputs     *link.Wire // nil if the VM has no command
	takesStdin bool       // whether an attached client's stdin reaches the command
	supervisor *link.Wire
	log        io.Writer
	endReason  string

	mu       sync.Mutex
	attached io.ReadWriteCloser
}

// startOwnCommand returns a channel that says how the command ended.
func (m *Machine) startOwnCommand() <-chan string {
	inputs, toCommand := net.Pipe()
	logged, toLog := io.Pipe()
	go new(Transcript).Log("output", logged)
	m.own = ownCommand{
		inputs:     agentwire.ExecWire(toCommand),
		takesStdin: m.KeepStdin,
		supervisor: link.NewWire(m.Output, int(output.MaxMessage)),
		log:        toLog,
	}
	if !m.KeepStdin {
		go m.own.endStdin()
	}
	finished := make(chan string, 1)
	go func() {
		defer inputs.Close()
		defer toLog.Close()
		if err := m.exec(*m.Command, inputs, &m.own); err != nil {
			m.own.endReason = fmt.Sprint("its command was cut off: ", err)
		}
		finished <- m.own.endReason
	}()
	return finished
}

func (o *ownCommand) sendInput(fill func(agent.Input) error) error {
	return link.Send(o.inputs, agent.NewRootInput, fill)
}

func (o *ownCommand) endStdin() {
	// This fails only if the command has ended, which is reported by itself.
	_ = o.sendInput(func(input agent.Input) error {
		input.SetEndStdin()
		return nil
	})
}

func (o *ownCommand) Data(channel agent.Channel, data []byte) error {
	for piece := range slices.Chunk(data, int(output.MaxData)) {
		// Without a supervisor nothing is stored, and the guest is on its way down.
		_ = output.ChunkCodec.Send(o.supervisor, output.Chunk{Data: piece, Stderr: channel == agent.Channel_stderr})
	}
	o.tellAttached(func(c clientSink) error { return c.Data(channel, data) })
	_, err := o.log.Write(data)
	return err
}

func (o *ownCommand) Consumed(count uint32) error {
	o.tellAttached(func(c clientSink) error { return c.Consumed(count) })
	return nil
}

func (o *ownCommand) Exit(status uint8, failure string) error {
	o.endReason = fmt.Sprint("its command exited with status ", status)
	if failure != "" {
		o.endReason += ": " + failure
	}
	o.tellAttached(func(c clientSink) error { return c.Exit(status, failure) })
	return nil
}

// tellAttached sends something to the attached client, if there is one. A client that fails to take it is detached.
func (o *ownCommand) tellAttached(send func(clientSink) error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tellAttachedLocked(send)
}

func (o *ownCommand) tellAttachedLocked(send func(clientSink) error) {
	conn := o.attached
	if conn == nil {
		return
	}
	watchdog := time.AfterFunc(attachedTimeout, func() { _ = conn.Close() })
	defer watchdog.Stop()
	if err := send(newClientSink(conn)); err != nil {
		o.attached = nil
	}
}

// attach passes on a client's input and its terminal's size, until it goes. The command is not told that it has gone.
func (o *ownCommand) attach(command agent.Command, conn io.ReadWriteCloser) error {
	if o.inputs == nil {
		return newClientSink(conn).Exit(statusFailed, "this VM runs no command of its own")
	}
	o.replaceAttached(conn)
	if command.Terminal {
		if err := o.sendInput(agentwire.Resize(command.Rows, command.Columns)); err != nil {
			return err
		}
	}
	wire := agentwire.ExecWire(conn)
	for {
		input, err := link.Receive(wire, agent.ReadRootInput)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := o.forward(input); err != nil {
			return err
		}
	}
}

func (o *ownCommand) replaceAttached(conn io.ReadWriteCloser) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tellAttachedLocked(func(c clientSink) error {
		return c.Exit(statusFailed, "another `quoll attach` has taken over")
	})
	o.attached = conn
}

// forward drops an Input that an attached client has no right to give, such as a signal or the end of stdin.
func (o *ownCommand) forward(input agent.Input) error {
	switch {
	case input.Which() == agent.Input_Which_resize:
		return o.sendInput(agentwire.Resize(input.Resize().Rows(), input.Resize().Columns()))
	case input.Which() == agent.Input_Which_stdin && o.takesStdin:
		data, err := input.Stdin()
		if err != nil {
			return err
		}
		return o.sendInput(func(forwarded agent.Input) error { return forwarded.SetStdin(data) })
	default:
		return nil
	}
}
