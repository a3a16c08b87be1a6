package link_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"testing"

	"capnproto.org/go/capnp/v3"
	rpcschema "capnproto.org/go/capnp/v3/std/capnp/rpc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
	"quoll/schemas/control"
)

func TestWire(t *testing.T) {
	var stream bytes.Buffer
	wire := link.NewWire(&stream, 256)
	command := agent.Command{Args: []string{"a", ""}, Terminal: true, Rows: 3}
	require.NoError(t, agent.CommandCodec.Send(wire, command))
	stream.WriteString("rest")
	received, err := agent.CommandCodec.Receive(wire)
	require.NoError(t, err)
	assert.Equal(t, command, received)
	assert.Equal(t, "rest", stream.String(), "it must not read ahead")
	tooLarge := agent.Command{User: string(make([]byte, 256))}
	assert.ErrorContains(t, agent.CommandCodec.Send(wire, tooLarge), "over the limit")

	for input, want := range map[string]error{
		"":                                 io.EOF,
		"\x00\x00\x00\x00\x01\x00\x00\x00": io.ErrUnexpectedEOF,
		"\x00\x00\x00\x00\x21\x00\x00\x00": link.ErrMalformed, // one word over
		"\x00\x00\x00\x00\xff\xff\xff\xff": link.ErrMalformed,
		"\x00\x00\x00\x00\x00\x00\x00\x00": link.ErrMalformed,
		"\x01\x00\x00\x00\x01\x00\x00\x00": link.ErrMalformed, // two segments
	} {
		_, err := link.NewWire(bytes.NewBufferString(input), 256).Receive()
		assert.ErrorIs(t, err, want, "%q", input)
	}
}

// stalling answers no stop, so that calls stay in flight.
type stalling struct{ arrived chan struct{} }

func (stalling) Status(context.Context, control.Control_status) error { return nil }

func (stalling) Change(context.Context, control.Control_change) error { return nil }

func (s stalling) Stop(ctx context.Context, call control.Control_stop) error {
	call.Go()
	s.arrived <- struct{}{}
	<-ctx.Done()
	return nil
}

func connect(t *testing.T) (client control.Control, server stalling, dropped <-chan struct{}) {
	t.Helper()
	near, far := net.Pipe()
	server = stalling{make(chan struct{}, 2*link.MaxCalls)}
	served := link.Serve(far, capnp.Client(control.Control_ServerToClient(server)))
	conn := link.Connect(near)
	t.Cleanup(func() { _ = conn.Close() })
	client = control.Control(conn.Bootstrap(t.Context()))
	require.NoError(t, client.Resolve(t.Context()))
	return client, server, served.Done()
}

func TestCallsInFlightAreBounded(t *testing.T) {
	client, server, dropped := connect(t)
	for range 300 * link.MaxCalls {
		future, release := client.Status(t.Context(), nil)
		_, err := future.Struct()
		require.NoError(t, err, "calls that have ended do not count")
		release()
	}
	for calls := 0; ; calls++ {
		require.LessOrEqual(t, calls, link.MaxCalls)
		client.Stop(t.Context(), nil)
		select {
		case <-server.arrived:
		case <-dropped:
			assert.Greater(t, calls, link.MaxCalls/2)
			return
		}
	}
}

// The server's bound on kept answers must not depend on how fast the caller is.
func TestAnswersAreFinishedBeforeTheNextCall(t *testing.T) {
	near, far := net.Pipe()
	sent := new(bytes.Buffer)
	link.Serve(far, capnp.Client(control.Control_ServerToClient(stalling{})))
	conn := link.Connect(recordingConn{near, sent})
	client := control.Control(conn.Bootstrap(t.Context()))
	require.NoError(t, client.Resolve(t.Context()))
	const calls = 10
	for range calls {
		future, release := client.Status(t.Context(), nil)
		_, err := future.Struct()
		require.NoError(t, err)
		release()
	}
	require.NoError(t, conn.Close())

	callThenFinish := []rpcschema.Message_Which{rpcschema.Message_Which_call, rpcschema.Message_Which_finish}
	decoder := capnp.NewDecoder(sent)
	for range calls {
		for _, want := range callThenFinish {
			message, err := decoder.Decode()
			require.NoError(t, err)
			root, err := rpcschema.ReadRootMessage(message)
			require.NoError(t, err)
			got := root.Which()
			if got == rpcschema.Message_Which_bootstrap {
				got = rpcschema.Message_Which_call
			}
			require.Equal(t, want, got)
		}
	}
}

func TestCallsThatAreNotPlainLoseTheLink(t *testing.T) {
	for name, fill := range map[string]func(*capnp.Message, *capnp.Segment) error{
		"a capability": func(m *capnp.Message, _ *capnp.Segment) error {
			m.CapTable().Add(capnp.Client(control.Control_ServerToClient(stalling{})))
			return nil
		},
		"too large": func(_ *capnp.Message, s *capnp.Segment) error {
			_, err := capnp.NewData(s, make([]byte, 100<<10))
			return err
		},
	} {
		client, _, _ := connect(t)
		future, release := client.Status(t.Context(), func(p control.Control_status_Params) error {
			return fill(p.Message(), p.Segment())
		})
		_, err := future.Struct()
		assert.Error(t, err, name)
		release()
	}
}
