package guest

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/mux"
	"quoll/schemas/agent"
)

// A strictSink fails the test on anything that the quoll command is not ready for.
type strictSink struct {
	*testing.T
	exited bool
}

func (s *strictSink) Data(channel agent.Channel, data []byte) error {
	require.True(s, !s.exited && channel <= agent.Channel_stderr && len(data) <= agentwire.MaxChunk)
	return nil
}

func (s *strictSink) Consumed(count uint32) error {
	require.True(s, !s.exited && count <= agentwire.StdinWindow)
	return nil
}

func (s *strictSink) Exit(_ uint8, failure string) error {
	require.True(s, !s.exited && len(failure) <= maxText)
	s.exited = true
	return nil
}

// FuzzAnswers is a replaced agent, which gives the same answer to a command and to a question.
func FuzzAnswers(f *testing.F) {
	var honest bytes.Buffer
	wire := agentwire.ExecWire(&honest)
	require.NoError(f, agentwire.SendData(wire, agent.Channel_stderr, []byte("text")))
	require.NoError(f, agentwire.SendConsumed(wire, 4))
	require.NoError(f, agentwire.SendExit(wire, 1, strings.Repeat("x", 600)))
	f.Add(honest.Bytes())
	f.Fuzz(func(t *testing.T, answer []byte) {
		near, far := net.Pipe()
		defer near.Close()
		go func() {
			session := mux.New(far, mux.Even, 2)
			for {
				stream, err := session.Accept()
				if err != nil {
					return
				}
				go func() {
					// The host may hang up at any point.
					_, _ = stream.Write(answer)
					_ = stream.CloseWrite()
				}()
			}
		}()
		inputs, idle := io.Pipe()
		defer idle.Close()
		g := New(near)
		sink := &strictSink{T: t}
		err := g.Exec(agent.Command{}, inputs, sink)
		require.Equal(t, err == nil, sink.exited, "only an exit is a success")
		if err := g.Ask(agent.Request{}); err != nil {
			require.Less(t, len(err.Error()), 2*maxText)
		}
	})
}
