package run

import (
	"bytes"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
)

// This file joins a session to the terminal that looks at it.

// viewerTimeout is how long a viewer that does not read can hold the command up. It then misses output, and its screen
// is drawn again once it has caught up.
const viewerTimeout = 5 * time.Second

// A viewer's fields are guarded by its session's mu.
type viewer struct {
	wire *link.Wire

	// queue is closed when the viewer is dismissed, after status and failure are set. done is closed when it has been
	// told.
	queue   chan chunk
	done    chan struct{}
	status  uint8
	failure string

	isBehind atomic.Bool
}

type chunk struct {
	channel agent.Channel
	data    []byte
}

// Join is Exec for a command that joins a session.
func (all *Sessions) Join(wire *link.Wire, command agent.Command) {
	all.mu.Lock()
	s := all.byName[command.SessionName]
	all.mu.Unlock()
	const queued = 16
	v := &viewer{wire: wire, queue: make(chan chunk, queued), done: make(chan struct{})}
	if s == nil || !s.admit(v, command) {
		_ = agentwire.SendExit(wire, statusFailed, "")
		return
	}
	s.noteJoined()
	go s.handleViewer(v)
	defer close(v.done)
	for next := range v.queue {
		for piece := range slices.Chunk(next.data, agentwire.MaxChunk) {
			_ = agentwire.SendData(wire, next.channel, piece)
		}
		if len(v.queue) == 0 && v.isBehind.Load() {
			s.catchUp(v)
		}
	}
	_ = agentwire.SendExit(wire, v.status, v.failure)
}

func (v *viewer) awaitDone() {
	select {
	case <-v.done:
	case <-time.After(viewerTimeout):
	}
}

// admit reports false if the session has ended.
func (s *session) admit(v *viewer, command agent.Command) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasEnded {
		return false
	}
	s.dismissViewer(statusFailed, agentwire.TakenOver)
	s.resize(command.Rows, command.Columns)
	s.viewer = v
	s.hasViewer.Store(true)
	if s.process != nil {
		const isNewTerminal = true
		s.show(agent.Channel_stdout, s.screen.Draw(isNewTerminal))
		s.showLink()
	}
	return true
}

// The next four are called with mu held.

func (s *session) dismissViewer(status uint8, failure string) {
	if s.viewer == nil {
		return
	}
	s.viewer.status, s.viewer.failure = status, failure
	close(s.viewer.queue)
	s.viewer = nil
	s.hasViewer.Store(false)
}

func (s *session) resize(rows, columns uint16) {
	s.rows, s.columns = rows, columns
	s.screen.Resize(int(rows), int(columns))
	if s.process != nil {
		s.process.resize(rows, columns)
	}
}

func (s *session) show(channel agent.Channel, data []byte) {
	v := s.viewer
	if v == nil || v.isBehind.Load() {
		return
	}
	select {
	case v.queue <- chunk{channel, bytes.Clone(data)}:
	case <-time.After(viewerTimeout):
		v.isBehind.Store(true)
	}
}

func (s *session) showLink() {
	if s.link != "" && s.viewer != nil && !s.viewer.isBehind.Load() {
		s.show(agent.Channel_stderr, []byte(s.link+"\n"))
		s.link = ""
	}
}

// catchUp draws the screen for a viewer that has missed output.
func (s *session) catchUp(v *viewer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.viewer == v {
		v.isBehind.Store(false)
		s.show(agent.Channel_stdout, s.screen.Draw(false))
	}
}

// handleViewer acts on a viewer's Inputs until it goes. The end of its stdin is not the command's.
func (s *session) handleViewer(v *viewer) {
	for {
		message, err := link.Receive(v.wire, agent.ReadRootInput)
		s.mu.Lock()
		isCurrent := s.viewer == v
		if isCurrent && err != nil {
			s.dismissViewer(0, "")
		} else if isCurrent {
			s.actOn(message)
		}
		s.mu.Unlock()
		if !isCurrent || err != nil {
			return
		}
		if message.Which() == agent.Input_Which_stdin {
			data, _ := message.Stdin() // The host is trusted.
			go func() { _ = agentwire.SendConsumed(v.wire, uint32(len(data))) }()
		}
	}
}

// actOn is called with mu held.
func (s *session) actOn(message agent.Input) {
	switch message.Which() {
	case agent.Input_Which_stdin:
		data, _ := message.Stdin() // The host is trusted.
		s.input.add(data)
	case agent.Input_Which_resize:
		s.resize(message.Resize().Rows(), message.Resize().Columns())
	case agent.Input_Which_redraw:
		s.show(agent.Channel_stdout, s.screen.Draw(false))
	case agent.Input_Which_signal:
		if name, _ := message.Signal(); s.process != nil { // The host is trusted.
			s.process.signal(unix.SignalNum(name), s.reaper)
		}
	}
}
