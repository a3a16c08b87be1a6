package clones

import (
	"io"
	"slices"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
)

// streams are the stdin and stdout of an operation.
type streams struct {
	wire  *link.Wire
	stdin *io.PipeReader
	// gone closes when the host has closed the operation.
	gone chan struct{}
}

func newStreams(w *link.Wire) *streams {
	reader, writer := io.Pipe()
	s := &streams{wire: w, stdin: reader, gone: make(chan struct{})}
	go func() {
		defer close(s.gone)
		for {
			input, err := link.Receive(w, agent.ReadRootInput)
			if err != nil {
				writer.CloseWithError(io.ErrUnexpectedEOF)
				return
			}
			if input.Which() != agent.Input_Which_stdin {
				continue
			}
			data, _ := input.Stdin() // The host is trusted.
			if _, err := writer.Write(data); err == nil {
				_ = agentwire.SendConsumed(w, uint32(len(data))) // The next receive fails too.
			}
		}
	}()
	return s
}

func (s *streams) Read(p []byte) (int, error) { return s.stdin.Read(p) }

func (s *streams) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, agentwire.MaxChunk) {
		if err := agentwire.SendData(s.wire, agent.Channel_stdout, chunk); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// note tells the user something about a request that succeeds.
func (s *streams) note(text string) {
	_ = agentwire.SendData(s.wire, agent.Channel_stderr, []byte(text+"\n")) // A host that has gone needs none.
}
