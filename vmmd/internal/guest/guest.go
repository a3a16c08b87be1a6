// Package guest is the host's end of the agent wire. It assumes that the agent has been replaced.
package guest

import (
	"errors"
	"fmt"
	"io"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/internal/logs"
	"quoll/schemas/agent"
)

// maxText bounds an error message from the guest.
const maxText = 512

// maxPhases is more than a start has.
const maxPhases = 16

// A Guest answers requests, and can make none.
type Guest struct{ session *mux.Session }

// New starts a session on the wire, in which the guest may open no stream.
func New(wire io.ReadWriteCloser) *Guest {
	//guard:streams-of-the-guest 1 << 20
	const maxGuestStreams = 0
	return &Guest{session: mux.New(wire, mux.Odd, maxGuestStreams)}
}

// Lost returns once the wire has closed or the guest has broken its rules.
func (g *Guest) Lost() error { return g.session.Wait() }

func (g *Guest) open(request agent.Request) (*mux.Stream, error) {
	stream, err := g.session.Open()
	if err != nil {
		return nil, err
	}
	if err := agent.RequestCodec.Send(link.NewWire(stream, agentwire.MaxRequest), request); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return stream, nil
}

// Ask makes a request that a Reply answers. The guest may never answer.
func (g *Guest) Ask(request agent.Request) error { return g.Hold(request, func() {}) }

// Hold is Ask, but if the guest agrees, it keeps the request open until meanwhile returns.
func (g *Guest) Hold(request agent.Request, meanwhile func()) error {
	stream, err := g.open(request)
	if err != nil {
		return err
	}
	defer stream.Close()
	isOfStart := request.Which == agent.RequestMsg_Which_hello || request.Which == agent.RequestMsg_Which_setup
	if err := awaitReply(stream, isOfStart); err != nil {
		return err
	}
	meanwhile()
	return nil
}

// awaitReply returns the guest's error, if it has one.
func awaitReply(stream *mux.Stream, logsPhases bool) error {
	reply, err := agent.ReplyCodec.Receive(link.NewWire(stream, agentwire.MaxMessage))
	if err != nil {
		return err
	}
	if logsPhases {
		logPhases(reply.Phases)
	}
	if reply.Error != "" {
		return errors.New(truncate(reply.Error))
	}
	return nil
}

// logPhases takes nothing of the guest's but numbers.
func logPhases(ends []agent.PhaseEnd) {
	for _, end := range ends[:min(len(ends), maxPhases)] {
		logs.Stderr.Phase(end.Phase.String(), logs.Int("age", int(end.AgeMicros)))
	}
}

// BecomeTemplate returns when the guest is ready to be saved and nothing is on its way along the wire, so that another
// vmmd can take over. It must be the only use of g: the guest may close any other stream later, and the next vmmd would
// take that close for one of its own streams.
func (g *Guest) BecomeTemplate(withRoot bool) error {
	stream, err := g.open(agent.Request{Which: agent.RequestMsg_Which_becomeTemplate, BecomeTemplate: withRoot})
	if err != nil {
		return err
	}
	if err := awaitReply(stream, false); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, stream)
	return err
}

func truncate(text string) string { return text[:min(len(text), maxText)] }

// A Sink takes a command's checked Outputs.
type Sink interface {
	Data(channel agent.Channel, data []byte) error
	Consumed(count uint32) error
	Exit(status uint8, failure string) error
}

// Exec runs a command. It copies inputs, which are the user's own Input messages, to it unread.
// When they end, the command is hung up on.
func (g *Guest) Exec(command agent.Command, inputs io.Reader, sink Sink) error {
	stream, err := g.open(agent.Request{Which: agent.RequestMsg_Which_exec, Exec: &command})
	if err != nil {
		return err
	}
	defer stream.Close()
	go func() {
		// If it is the guest that has closed the stream, its last Outputs are still to be read.
		if _, err := io.Copy(stream, inputs); !errors.Is(err, io.ErrClosedPipe) {
			_ = stream.Close()
		}
	}()
	wire := agentwire.ExecWire(stream)
	for {
		output, err := link.Receive(wire, agent.ReadRootOutput)
		if err != nil {
			return err
		}
		if err := deliver(output, sink); err != nil {
			return err
		}
		if output.Which() == agent.Output_Which_exit {
			return nil
		}
	}
}

// deliver gives an Output to the sink only if it is well formed and within its limits.
func deliver(output agent.Output, sink Sink) error {
	switch output.Which() {
	case agent.Output_Which_data:
		channel := output.Data().Channel()
		data, err := output.Data().Bytes()
		//guard:checks-on-outputs true
		fits := len(data) <= agentwire.MaxChunk
		if err == nil && fits && channel <= agent.Channel_stderr {
			return sink.Data(channel, data)
		}
	case agent.Output_Which_consumed:
		if output.Consumed() <= agentwire.StdinWindow {
			return sink.Consumed(output.Consumed())
		}
	case agent.Output_Which_exit:
		if failure, err := output.Exit().Error(); err == nil {
			return sink.Exit(output.Exit().Status(), truncate(failure))
		}
	}
	return fmt.Errorf("%w from the guest", link.ErrMalformed)
}
