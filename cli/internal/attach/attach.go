// Package attach joins the caller's stdin, stdout, stderr, terminal and signals to a command in a guest.
package attach

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
)

const (
	statusTimedOut = 124

	// grace is how long a command that has timed out gets after SIGTERM, and the guest after SIGKILL.
	grace = 2 * time.Second

	// This many interrupts within insistWithin end the wait, for a guest that no longer listens.
	insistCount  = 3
	insistWithin = 2 * time.Second
)

// ErrLost means that the command's end was never heard of.
var ErrLost = errors.New("the VM was lost before the command ended")

var broken = make(chan os.Signal, 1)

// Signals starts catching the signals that Run passes on.
func Signals() <-chan os.Signal {
	signals := make(chan os.Signal, 32)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	if !signal.Ignored(syscall.SIGHUP) { // As under nohup.
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// Status is the exit status of a process that the signal ended.
func Status(s os.Signal) int {
	number, _ := s.(syscall.Signal)
	return 128 + int(number)
}

// HasTerminal reports whether none of the caller's three streams is redirected.
func HasTerminal() bool { return term.IsTerminal(0) && term.IsTerminal(1) && term.IsTerminal(2) }

// A Session is one command.
type Session struct {
	Command agent.Command
	NoStdin bool
	Timeout time.Duration
	Signals <-chan os.Signal

	// Streams are the caller's own if this is nil.
	Streams *Streams

	// Terminal must be set if Streams is nil.
	Terminal TerminalPolicy

	detached chan struct{}
}

// Streams are what a command reads and writes.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// A Result is how a command ended.
type Result struct {
	Status int

	// Message, if set, is for the user. It may quote the guest.
	Message string
	// TimedOut and GivenUp are the host's own findings. A guest can make up any status.
	TimedOut, GivenUp bool

	// ClipboardBlocked says that the command tried to write the clipboard, and was not allowed to.
	ClipboardBlocked bool
}

// Run returns when the command has ended. The terminal is then as it was, whatever happened.
func (s Session) Run(conn net.Conn) (Result, error) {
	defer conn.Close()
	if s.Streams != nil || !term.IsTerminal(1) && !term.IsTerminal(2) {
		return s.run(conn, nil)
	}
	// An answer that the command does not read would be typed into the user's shell.
	f, err := startFilter(s.Terminal, s.readsTerminal())
	if err != nil {
		return Result{}, err
	}
	result, err := s.run(conn, f)
	_ = f.stop() // If its end cost any output, err says so.
	result.ClipboardBlocked = f.clipboardBlocked.Load()
	return result, err
}

// readsTerminal reports whether all that the terminal sends goes to the command at once.
func (s Session) readsTerminal() bool { return s.Command.Terminal && !s.NoStdin && term.IsTerminal(0) }

// run takes a nil filter if no output goes to a terminal.
func (s Session) run(conn net.Conn, f *filter) (Result, error) {
	// With SIGPIPE caught, writing to a closed stdout is an error instead of our death.
	signal.Notify(broken, syscall.SIGPIPE)
	resized := make(chan os.Signal, 1)
	defer signal.Stop(resized)
	if s.Command.Terminal {
		signal.Notify(resized, syscall.SIGWINCH)
		s.Command.Rows, s.Command.Columns = size()
		if s.readsTerminal() {
			before, err := term.MakeRaw(0)
			if err != nil {
				return Result{}, fmt.Errorf("cannot take over the terminal: %w", err)
			}
			defer func() { _ = term.Restore(0, before) }() // It may have hung up.
		}
	}
	if err := agent.CommandCodec.Send(link.NewWire(conn, agentwire.MaxRequest), s.Command); err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrLost, err)
	}
	streams := s.Streams
	if streams == nil {
		stdin, err := newSessionStdin()
		if err != nil {
			return Result{}, err
		}
		defer stdin.Close()
		streams = &Streams{stdin, os.Stdout, os.Stderr}
	}
	p := newPipes(agentwire.ExecWire(conn), *streams)
	defer close(p.done)
	var shown *screen
	if s.Command.Terminal && s.Streams == nil && term.IsTerminal(1) {
		shown = &screen{out: p.Out}
		p.Out = shown
	}
	if f != nil && term.IsTerminal(1) {
		p.Out = filteredStream{filter: f, out: p.Out}
	}
	if f != nil && term.IsTerminal(2) {
		p.Err = filteredStream{filter: f, stderr: true, out: p.Err}
	}
	if s.Command.Operation == agent.Operation_attach && s.Command.Terminal {
		s.detached = make(chan struct{})
		p.In = &detacher{keys: bufio.NewReader(p.In), detached: s.detached}
	}
	if !s.NoStdin {
		go p.sendStdin()
	} else {
		p.post(endStdin)
	}
	ended := make(chan ending, 1)
	go func() { ended <- p.receive() }()
	result, err := s.wait(p, ended, resized)
	if shown != nil && (err != nil || result.Status > 128 || result.TimedOut) {
		shown.reset()
	}
	return result, err
}

func (s Session) wait(p *pipes, ended <-chan ending, resized <-chan os.Signal) (Result, error) {
	var deadline <-chan time.Time
	if s.Timeout > 0 {
		deadline = time.After(s.Timeout)
	}
	timedOut := Result{Status: statusTimedOut, Message: fmt.Sprint("the command timed out after ", s.Timeout), TimedOut: true}
	escalation, expired := []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}, false
	var interrupts []time.Time
	for {
		select {
		case end := <-ended:
			if expired {
				return timedOut, nil
			}
			return end.result, end.err
		case <-deadline:
			if len(escalation) == 0 {
				return timedOut, nil
			}
			p.post(kill(escalation[0]))
			escalation, expired, deadline = escalation[1:], true, time.After(grace)
		case <-resized:
			p.post(agentwire.Resize(size()))
		case <-s.detached:
			return Result{}, nil
		case received := <-s.Signals:
			if s.Command.Operation == agent.Operation_attach {
				return Result{}, nil
			} else if received == syscall.SIGINT {
				interrupts = append(interrupts[max(0, len(interrupts)+1-insistCount):], time.Now())
				if len(interrupts) == insistCount && time.Since(interrupts[0]) < insistWithin {
					return Result{Status: Status(received), Message: "gave up waiting for the command", GivenUp: true}, nil
				}
			}
			p.post(kill(received))
		}
	}
}

func kill(s os.Signal) func(agent.Input) error {
	number, _ := s.(syscall.Signal)
	return func(i agent.Input) error { return i.SetSignal(unix.SignalName(number)) }
}

func size() (rows, columns uint16) {
	for fd := range 3 {
		if width, height, err := term.GetSize(fd); err == nil && width > 0 {
			return uint16(height), uint16(width)
		}
	}
	return 24, 80
}
