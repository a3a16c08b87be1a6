package attach

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
)

// pipes moves a command's bytes. If the wire fails, receive says so and the rest just stop.
type pipes struct {
	Streams
	wire     *link.Wire
	posted   chan func(agent.Input) error
	inFlight atomic.Int64  // bytes of stdin that the command has not consumed
	consumed chan struct{} // has a token if inFlight may have fallen
	done     chan struct{} // closed when the session has ended
}

func newPipes(wire *link.Wire, streams Streams) *pipes {
	p := &pipes{Streams: streams, wire: wire, posted: make(chan func(agent.Input) error, 256), consumed: make(chan struct{}, 1), done: make(chan struct{})}
	go func() {
		for {
			select {
			case fill := <-p.posted:
				_ = link.Send(wire, agent.NewRootInput, fill)
			case <-p.done:
				return
			}
		}
	}()
	return p
}

// post sends an Input in order, and never waits: the guest may be frozen.
func (p *pipes) post(fill func(agent.Input) error) {
	select {
	case p.posted <- fill:
	default:
	}
}

func endStdin(i agent.Input) error {
	i.SetEndStdin()
	return nil
}

func (p *pipes) sendStdin() {
	buffer := make([]byte, agentwire.MaxChunk)
	for {
		for p.inFlight.Load() > agentwire.StdinWindow-agentwire.MaxChunk {
			select {
			case <-p.consumed:
			case <-p.done:
				return
			}
		}
		n, err := p.In.Read(buffer)
		if err != nil {
			p.post(endStdin)
			return
		}
		p.inFlight.Add(int64(n))
		if link.Send(p.wire, agent.NewRootInput, func(i agent.Input) error { return i.SetStdin(buffer[:n]) }) != nil {
			return
		}
	}
}

type ending struct {
	result Result
	err    error
}

// receive writes the command's output until it exits.
func (p *pipes) receive() ending {
	outputs := map[agent.Channel]io.Writer{agent.Channel_stdout: p.Out, agent.Channel_stderr: p.Err}
	for {
		output, err := link.Receive(p.wire, agent.ReadRootOutput)
		if err != nil {
			return ending{err: ErrLost}
		}
		switch output.Which() {
		case agent.Output_Which_data:
			channel := output.Data().Channel()
			data, _ := output.Data().Bytes() // vmmd has checked it.
			if outputs[channel] == nil {
				continue
			}
			if _, err := outputs[channel].Write(data); errors.Is(err, syscall.EPIPE) {
				delete(outputs, channel)
				p.post(func(i agent.Input) error { i.SetAbandon(channel); return nil })
			} else if err != nil {
				return ending{err: fmt.Errorf("the command's output was lost: %w", err)}
			}
		case agent.Output_Which_consumed:
			p.inFlight.Add(-int64(output.Consumed()))
			select {
			case p.consumed <- struct{}{}:
			default:
			}
		case agent.Output_Which_exit:
			message, _ := output.Exit().Error()
			return ending{result: Result{Status: int(output.Exit().Status()), Message: message}}
		}
	}
}
