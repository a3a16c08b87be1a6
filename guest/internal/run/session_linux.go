package run

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/screen"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
)

// This file has the commands whose terminal outlasts whoever looks at it.

const (
	// joinTimeout bounds a session's wait for its first viewer.
	joinTimeout = 30 * time.Second

	// quietTime is how long a command draws nothing before it is taken to wait for its user. An agent that works
	// keeps a spinner going.
	quietTime = 10 * time.Second

	// openerPath is the program that a session has for a browser.
	openerPath = openerDir + "/xdg-open"
	openerDir  = "/run/quoll/bin"
)

// Sessions are those of the guest, by name.
type Sessions struct {
	mu     sync.Mutex
	byName map[string]*session
}

type session struct {
	starter *link.Wire
	reaper  *Reaper
	input   *stdinQueue

	// joined is closed when the first viewer has come.
	joined     chan struct{}
	noteJoined func()

	// hasViewer can be read while mu is held by another.
	hasViewer atomic.Bool

	mu            sync.Mutex
	process       *process // nil until it has started
	screen        *screen.Screen
	rows, columns uint16
	viewer        *viewer
	link          string // a URL that no viewer has been shown
	owesBell      bool
	hasEnded      bool
}

// Run is Exec for a command that starts a session.
func (all *Sessions) Run(wire *link.Wire, command agent.Command, defaults Defaults, reaper *Reaper) {
	s := &session{starter: wire, reaper: reaper, input: newStdinQueue(), joined: make(chan struct{})}
	s.noteJoined = sync.OnceFunc(func() { close(s.joined) })
	s.rows, s.columns = command.Rows, command.Columns
	events := screen.Events{Bell: func() { s.tell(agentwire.SessionBell) }, Notification: s.notify, Link: s.offerLink}
	s.screen = screen.New(int(s.rows), int(s.columns), answerWriter{s}, events)
	all.set(command.SessionName, s)
	defer all.set(command.SessionName, nil)

	s.tell(agentwire.SessionReady)
	if command.Session == agent.Session_startOnJoin {
		select {
		case <-s.joined:
		case <-time.After(joinTimeout):
		}
	}
	status, err := s.start(command, defaults)
	if err != nil {
		s.end(status, err.Error())
		return
	}
	go s.handleSignals()
	go s.feedTerminal()
	var output sync.WaitGroup
	output.Go(s.readTerminal)
	status = ShellStatus(<-s.process.exited)
	_ = s.process.stdin.SetReadDeadline(time.Now()) // It is still open.
	output.Wait()
	s.end(status, explainKill(status))
	go discardOutput(s.process.stdin)
}

func (all *Sessions) set(name string, s *session) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byName == nil {
		all.byName = map[string]*session{}
	}
	all.byName[name] = s
	if s == nil {
		delete(all.byName, name)
	}
}

func (s *session) start(command agent.Command, defaults Defaults) (uint8, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	command.Terminal, command.Rows, command.Columns = true, s.rows, s.columns
	if installOpener() == nil {
		defaults.Env = append(slices.Clone(defaults.Env), "BROWSER="+openerPath)
	}
	p, status, err := start(command, defaults, s.reaper)
	s.process = p
	return status, err
}

// installOpener writes a script that asks the session's terminal to open its argument. It finds that terminal by a
// variable, since programs start a browser with none.
func installOpener() error {
	script := fmt.Sprintf("#!/bin/sh\nprintf '\\033]%d;%%s\\a' \"$1\" >\"$%s\"\n", screen.LinkCommand, terminalVariable)
	if err := os.MkdirAll(openerDir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(openerPath, []byte(script), 0o755)
}

// tell sends the starter an event, unless there is a viewer to see for itself.
func (s *session) tell(event byte) {
	if !s.hasViewer.Load() {
		_ = agentwire.SendData(s.starter, agent.Channel_stdout, []byte{event})
	}
}

// notify is called with mu held. The host drops a notification and its text, so a viewer gets a bell for it.
func (s *session) notify() {
	s.owesBell = true
	s.tell(agentwire.SessionBell)
}

// offerLink is called with mu held.
func (s *session) offerLink(url string) {
	s.link = url
	s.tell(agentwire.SessionHasLink)
}

// answerWriter gives the command the screen's answers, while no real terminal gives its own.
type answerWriter struct{ *session }

func (w answerWriter) Write(answer []byte) (int, error) {
	if !w.hasViewer.Load() {
		w.input.add(answer)
	}
	return len(answer), nil
}

// handleSignals acts on the starter's Inputs. The session does not outlast its starter.
func (s *session) handleSignals() {
	for {
		message, err := link.Receive(s.starter, agent.ReadRootInput)
		if err != nil {
			s.process.signal(unix.SIGHUP, s.reaper)
			return
		}
		if message.Which() == agent.Input_Which_signal {
			name, _ := message.Signal() // The host is trusted.
			s.process.signal(unix.SignalNum(name), s.reaper)
		}
	}
}

func (s *session) feedTerminal() {
	for data := s.input.next(); data != nil; data = s.input.next() {
		_, _ = s.process.stdin.Write(data) // It fails once the command has ended.
	}
}

func (s *session) readTerminal() {
	quiet := time.AfterFunc(quietTime, func() { s.tell(agentwire.SessionWaits) })
	defer quiet.Stop()
	s.process.read(s.process.stdin, func(data []byte) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.screen.Write(data)
		s.show(agent.Channel_stdout, data)
		if s.owesBell {
			s.show(agent.Channel_stdout, []byte("\a"))
			s.owesBell = false
		}
		s.showLink()
		quiet.Reset(quietTime)
	})
}

func (s *session) end(status uint8, failure string) {
	s.input.end()
	s.mu.Lock()
	s.hasEnded = true
	text := s.screen.Text()
	last := s.viewer
	s.dismissViewer(status, failure)
	s.mu.Unlock()
	if last != nil {
		last.awaitDone() // The VM may be stopped as soon as the starter knows.
	}
	s.screen.Close()
	for piece := range slices.Chunk([]byte(text), agentwire.MaxChunk) {
		_ = agentwire.SendData(s.starter, agent.Channel_stderr, piece)
	}
	_ = agentwire.SendExit(s.starter, status, failure)
}
