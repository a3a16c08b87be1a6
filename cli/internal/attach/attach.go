// Package attach joins the caller's stdin, stdout, stderr, terminal and signals to a command in a guest.
// It distrusts the guest: output reaches a terminal only through the jailed filter, and no wait depends on the guest.
package attach

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
)

// ErrLost means that the connection ended before the command's exit status arrived.
var ErrLost = errors.New("the VM was lost before the command ended")

// HasTerminal reports whether none of the caller's three streams is redirected.
func HasTerminal() bool {
	return term.IsTerminal(syscall.Stdin) && term.IsTerminal(syscall.Stdout) && term.IsTerminal(syscall.Stderr)
}

// Execution is one command to run in a guest, and what it is joined to on the host.
type Execution struct {
	Command agent.Command
	NoStdin bool

	// Label, if set, names the command to the user in the place of its arguments.
	Label string

	// Timeout is how long the command may run, or zero for no limit.
	Timeout time.Duration

	// Signals are passed on to the command.
	Signals <-chan os.Signal

	// Streams are the caller's own if this is nil.
	Streams *Streams

	// Terminal must be set if Streams is nil.
	Terminal TerminalPolicy

	// Console, if set, stands between the user's terminal and a session that is joined.
	Console Console
}

// Streams are what a command reads and writes.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Result is how a command ended.
type Result struct {
	Status int

	// Message, if set, is for the user. It may quote the guest.
	Message string

	// TimedOut and GaveUp are the host's own findings, whereas a guest can make up any status.
	// GaveUp says that the user interrupted again and again, and the command was left running.
	TimedOut, GaveUp bool

	// Detached says that the user has left a command that runs on.
	Detached bool

	// ClipboardBlocked says that the command tried to write the clipboard, and was not allowed to.
	ClipboardBlocked bool
}

// Run runs the command over a connection to the guest, and closes that. It returns when the command has ended.
// The terminal is then as it was, whatever happened.
func (s Execution) Run(conn net.Conn) (Result, error) {
	defer conn.Close()
	writesTerminal := s.Streams == nil && (term.IsTerminal(syscall.Stdout) || term.IsTerminal(syscall.Stderr))
	if !writesTerminal {
		return s.run(conn, nil)
	}
	// A terminal's answer that the command does not read would be typed into the user's shell.
	f, err := startFilter(s.Terminal, s.readsTerminal())
	if err != nil {
		return Result{}, err
	}
	result, err := s.run(conn, f)
	_ = f.stop() // If the filter's end cost any output, err says so.
	result.ClipboardBlocked = f.clipboardBlocked.Load()
	return result, err
}

// readsTerminal reports whether all that the terminal sends goes to the command at once.
func (s Execution) readsTerminal() bool {
	return s.Command.Terminal && !s.NoStdin && term.IsTerminal(syscall.Stdin)
}

// isAttach reports whether this only joins the VM's own command, which runs on when the user leaves.
func (s Execution) isAttach() bool { return s.Command.Operation == agent.Operation_attach }

func (s Execution) isJoin() bool { return s.Command.Session == agent.Session_join }

// run takes a nil filter if no output goes to a terminal.
func (s Execution) run(conn net.Conn, f *filter) (Result, error) {
	catchBrokenPipes()
	resized := make(chan os.Signal, 1)
	defer signal.Stop(resized)
	if s.Command.Terminal {
		signal.Notify(resized, syscall.SIGWINCH)
		s.Command.Rows, s.Command.Columns = terminalSize()
	}
	if s.readsTerminal() {
		before, err := term.MakeRaw(syscall.Stdin)
		if err != nil {
			return Result{}, fmt.Errorf("cannot take over the terminal: %w", err)
		}
		defer func() { _ = term.Restore(syscall.Stdin, before) }() // It may have hung up.
	}
	if err := agent.CommandCodec.Send(link.NewWire(conn, agentwire.MaxRequest), s.Command); err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrLost, err)
	}

	var streams Streams
	var userScreen *screen
	if s.Streams != nil {
		streams = *s.Streams
	} else {
		stdin, err := newClosableStdin()
		if err != nil {
			return Result{}, err
		}
		defer stdin.Close()
		streams, userScreen = s.ownStreams(stdin, f)
	}
	r := newRelay(agentwire.ExecWire(conn), streams)
	defer r.stop()
	if s.isJoin() {
		r.Err = io.Discard // That has links, which are for a Console.
	}
	if s.Console != nil && userScreen != nil && s.readsTerminal() {
		var stopConsole func()
		r.In, r.Err, stopConsole = s.Console.Start(UserScreen{userScreen, r}, r.In)
		defer stopConsole()
	}
	detached := make(chan struct{})
	if s.isJoin() || s.isAttach() && s.Command.Terminal {
		r.In = untilDetached(r.In, detached)
	}
	if s.NoStdin {
		r.post(endStdin)
	} else {
		go r.sendStdin()
	}
	result, err := s.wait(r, resized, detached)
	wasKilled := err != nil || result.Status > signalStatusBase || result.TimedOut
	isLeft := s.isJoin() && (result.Detached || result.Message == agentwire.TakenOver)
	if userScreen != nil && isLeft {
		userScreen.leave()
	} else if userScreen != nil && wasKilled {
		userScreen.reset()
	}
	return result, err
}

// ownStreams returns the caller's streams, with the filter before each that is a terminal.
// The screen is nil unless the command draws on the user's terminal.
func (s Execution) ownStreams(stdin io.Reader, f *filter) (Streams, *screen) {
	streams := Streams{In: stdin, Out: os.Stdout, Err: os.Stderr}
	var userScreen *screen
	if s.Command.Terminal && term.IsTerminal(syscall.Stdout) {
		userScreen = &screen{out: streams.Out}
		streams.Out = userScreen
	}
	if f != nil && term.IsTerminal(syscall.Stdout) {
		streams.Out = filteredStream{filter: f, out: streams.Out}
	}
	//guard:filter-on-stderr
	if f != nil && term.IsTerminal(syscall.Stderr) {
		streams.Err = filteredStream{filter: f, stderr: true, out: streams.Err}
	}
	return streams, userScreen
}

// terminalSize returns the size of the first of the caller's streams that is a terminal, or else the classic size.
func terminalSize() (rows, columns uint16) {
	for _, fd := range []int{syscall.Stdin, syscall.Stdout, syscall.Stderr} {
		if width, height, err := term.GetSize(fd); err == nil && width > 0 {
			return uint16(height), uint16(width)
		}
	}
	return 24, 80
}
