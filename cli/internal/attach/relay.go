package attach

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
)

// input fills in one message to the command.
type input = func(agent.Input) error

// maxPosted bounds the inputs that wait for a frozen guest. Any more are dropped.
const maxPosted = 256

// relay moves a command's bytes. If the wire fails, receiveOutput says so, and the senders just stop.
type relay struct {
	Streams
	wire   *link.Wire
	posted chan input

	// inFlight counts the bytes of stdin that the command has not consumed.
	inFlight atomic.Int64
	// consumed has a token if inFlight may have fallen.
	consumed chan struct{}
	// stopped is closed by stop.
	stopped chan struct{}
}

func newRelay(wire *link.Wire, streams Streams) *relay {
	r := &relay{
		Streams:  streams,
		wire:     wire,
		posted:   make(chan input, maxPosted),
		consumed: make(chan struct{}, 1),
		stopped:  make(chan struct{}),
	}
	go r.sendPosted()
	return r
}

func (r *relay) stop() { close(r.stopped) }

// post queues an input to be sent in order. It never waits, since the guest may be frozen.
func (r *relay) post(fill input) {
	select {
	case r.posted <- fill:
	default:
	}
}

func (r *relay) sendPosted() {
	for {
		select {
		case fill := <-r.posted:
			_ = link.Send(r.wire, agent.NewRootInput, fill) // receiveOutput reports a broken wire.
		case <-r.stopped:
			return
		}
	}
}

func endStdin(i agent.Input) error {
	i.SetEndStdin()
	return nil
}

func sendSignal(s os.Signal) input {
	number, _ := s.(syscall.Signal)
	return func(i agent.Input) error { return i.SetSignal(unix.SignalName(number)) }
}

// abandon tells the guest that nobody reads an output any more, so that the command gets SIGPIPE.
func abandon(channel agent.Channel) input {
	return func(i agent.Input) error {
		i.SetAbandon(channel)
		return nil
	}
}

// sendStdin sends stdin until it ends, with no more than the window unconsumed.
func (r *relay) sendStdin() {
	buffer := make([]byte, agentwire.MaxChunk)
	for {
		for r.inFlight.Load() > agentwire.StdinWindow-agentwire.MaxChunk {
			select {
			case <-r.consumed:
			case <-r.stopped:
				return
			}
		}
		n, err := r.In.Read(buffer)
		if err != nil {
			r.post(endStdin)
			return
		}
		r.inFlight.Add(int64(n))
		err = link.Send(r.wire, agent.NewRootInput, func(i agent.Input) error { return i.SetStdin(buffer[:n]) })
		if err != nil {
			return
		}
	}
}

// receiveOutput writes the command's output until it exits. vmmd has checked that each message is well formed.
func (r *relay) receiveOutput() (Result, error) {
	writers := map[agent.Channel]io.Writer{agent.Channel_stdout: r.Out, agent.Channel_stderr: r.Err}
	for {
		output, err := link.Receive(r.wire, agent.ReadRootOutput)
		if err != nil {
			return Result{}, ErrLost
		}
		switch output.Which() {
		case agent.Output_Which_data:
			channel := output.Data().Channel()
			if writers[channel] == nil {
				continue
			}
			data, _ := output.Data().Bytes()
			_, err := writers[channel].Write(data)
			if errors.Is(err, syscall.EPIPE) {
				delete(writers, channel)
				r.post(abandon(channel))
			} else if err != nil {
				return Result{}, fmt.Errorf("the command's output was lost: %w", err)
			}
		case agent.Output_Which_consumed:
			r.inFlight.Add(-int64(output.Consumed()))
			select {
			case r.consumed <- struct{}{}:
			default:
			}
		case agent.Output_Which_exit:
			message, _ := output.Exit().Error()
			return Result{Status: int(output.Exit().Status()), Message: message}, nil
		}
	}
}
