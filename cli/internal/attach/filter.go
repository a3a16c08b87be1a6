package attach

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"quoll/internal/hint"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/terminalwire"
	"quoll/schemas/terminal"
)

// TerminalPolicy says how a command's output gets to the user's terminal.
type TerminalPolicy struct {
	// RunFilter runs the jailed filter for as long as talk uses its wire.
	RunFilter func(ctx context.Context, talk func(*net.UnixConn) error) error

	// MayWriteClipboard is asked at each write, so that taking the grant back has effect at once.
	MayWriteClipboard func() bool
}

// filter is the client of the jailed filter process. One goroutine at a time may write through it.
type filter struct {
	policy  TerminalPolicy
	queries bool
	wire    *link.Wire

	// stop returns when the process has gone, with the reason if it had failed.
	stop func() error

	clipboardBlocked atomic.Bool
}

// startFilter returns once the filter answers. queries says that the terminal's answers would reach the command.
func startFilter(policy TerminalPolicy, queries bool) (*filter, error) {
	ctx, cancel := context.WithCancel(context.Background())
	connected := make(chan *net.UnixConn)
	finished := make(chan struct{})
	ended := make(chan error, 1)
	go func() {
		defer cancel()
		ended <- policy.RunFilter(ctx, func(conn *net.UnixConn) error {
			connected <- conn
			<-finished
			return nil
		})
	}()
	f := &filter{policy: policy, queries: queries}
	f.stop = sync.OnceValue(func() error {
		close(finished)
		kill := time.AfterFunc(gracePeriod, cancel)
		defer kill.Stop()
		return <-ended
	})
	select {
	case conn := <-connected:
		f.wire = link.NewWire(conn, terminalwire.MaxMessage)
	case err := <-ended:
		return nil, filterError(err)
	}
	if _, err := f.pass(terminal.Chunk{}); err != nil {
		return nil, err
	}
	return f, nil
}

// filterError does not wrap its cause, which could be taken for the terminal's own EPIPE.
func filterError(cause error) error {
	return hint.New("the terminal filter failed: "+cause.Error(),
		"run `quoll doctor`; output to a file needs no filter")
}

// pass has one chunk filtered. If that fails, it stops the filter, whose own error says more than the wire's.
func (f *filter) pass(chunk terminal.Chunk) (terminal.Filtered, error) {
	filtered, err := f.exchange(chunk)
	if err == nil {
		return filtered, nil
	}
	if cause := f.stop(); cause != nil {
		err = cause
	}
	return terminal.Filtered{}, filterError(err)
}

func (f *filter) exchange(chunk terminal.Chunk) (terminal.Filtered, error) {
	if err := terminal.ChunkCodec.Send(f.wire, chunk); err != nil {
		return terminal.Filtered{}, err
	}
	return terminal.FilteredCodec.Receive(f.wire)
}

// filteredStream is stdout or stderr, where that is a terminal.
type filteredStream struct {
	filter *filter
	stderr bool
	out    io.Writer
}

func (s filteredStream) Write(data []byte) (int, error) {
	filtered, err := s.filter.pass(terminal.Chunk{Data: data, Stderr: s.stderr, Queries: s.filter.queries})
	if err != nil {
		return 0, err
	}
	if _, err := s.out.Write(filtered.Drawn); err != nil {
		return 0, err
	}
	if len(filtered.Clipboard) == 0 {
		return len(data), nil
	}
	//guard:clipboard-grant
	if !s.filter.policy.MayWriteClipboard() {
		s.filter.clipboardBlocked.Store(true)
		return len(data), nil
	}
	if _, err := s.out.Write(filtered.Clipboard); err != nil {
		return 0, fmt.Errorf("cannot write the clipboard: %w", err)
	}
	return len(data), nil
}
