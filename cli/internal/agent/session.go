package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/console"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/foreground"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/readfile"
	"quoll/schemas/agent"
)

// This file is the user's end of a session.

// maxScreenLines bounds what is shown of the last screen of an agent that ended while nobody looked.
const maxScreenLines = 40

// runInSession always returns an error, as Run does.
func (a *invocation) runInSession(guest *leasedVM, j job, signals <-chan os.Signal) error {
	j.Command.Terminal, j.Command.Session = true, agent.Session_startOnJoin
	if a.Detach {
		j.Command.Session = agent.Session_start
	}
	var session store.Session
	err := exit.Interruptible(signals, func(ctx context.Context) (err error) {
		session, err = startKeeper(ctx, guest, j)
		if err != nil {
			a.manager.ReleaseLease(guest.vm, guest.lease)
		}
		return err
	})
	if err != nil {
		return err
	}
	if a.Detach && session.IsRunning() {
		sayDetached(guest.vm)
		return exit.Status(0)
	}
	return join(a.manager, guest.vm, session, attach.Execution{Signals: signals})
}

func sayDetached(v store.VM) {
	report.Advise("the agent works on in "+v.Name, fmt.Sprintf("return to it with `quoll attach %s`", v.Name))
}

// returnToSession joins an agent that was left at work here, unless a new one has been asked for. It returns nil if
// a new one is to be started, and otherwise as Run does.
func (a *invocation) returnToSession(signals <-chan os.Signal) error {
	name, record, err := a.findVM()
	if err != nil || record.Agent == nil {
		return err
	}
	v, err := a.manager.VM(name)
	if err != nil {
		return err
	}
	_ = reportEnded(v) // The user has asked for more than that.
	session, found := newest(v, func(s store.Session) bool { return s.IsRunning() && !s.IsViewed() })
	if !found || len(a.Args) > 0 || a.Detach || !a.wantsTerminal() {
		return nil
	}
	if a.HasFlags {
		err := exit.Interruptible(signals, func(ctx context.Context) error {
			_, _, err := a.prepareVM(ctx)
			return err
		})
		if err != nil {
			return err
		}
	}
	return join(a.manager, v, session, attach.Execution{Signals: signals})
}

func newest(v store.VM, matches func(store.Session) bool) (store.Session, bool) {
	for _, session := range slices.Backward(v.Sessions()) {
		if matches(session) {
			return session, true
		}
	}
	return store.Session{}, false
}

// Attach joins the agent at work in a VM, and prefers one that nobody looks at. If all have ended, it says how.
// It always returns an error, as Run does.
func Attach(m vm.Manager, v store.VM, execution attach.Execution) error {
	lastErr := reportEnded(v)
	session, found := newest(v, func(s store.Session) bool { return s.IsRunning() && !s.IsViewed() })
	if !found {
		session, found = newest(v, store.Session.IsRunning)
	}
	if found {
		return join(m, v, session, execution)
	}
	if lastErr == nil {
		return hint.New("no agent is at work in "+v.Name, "start one with `quoll agent` in its folder")
	}
	offer(m, v, execution.Signals)
	return lastErr
}

// join always returns an error, as Run does.
func join(m vm.Manager, v store.VM, session store.Session, execution attach.Execution) error {
	viewing, err := session.View()
	if err != nil {
		return err
	}
	defer viewing.Close()
	record, _ := v.RecordInForce() // Then the session cannot be joined either.
	own := &console.Console{Manager: m, VM: v, Record: record}
	execution.Console = own
	execution.Command = agent.Command{Terminal: true, Session: agent.Session_join, SessionName: session.Name}
	result, err := foreground.Join(m, v, execution)
	if link := own.Link(); link != "" {
		report.Say("it wanted you to open " + link)
	}
	isLeft := result.Detached || result.Message == agentwire.TakenOver
	if isLeft || err != nil && !errors.Is(err, attach.ErrLost) && v.Supervised() {
		report.Warn(err)
		sayDetached(v)
		return exit.WithResult(result, err)
	}

	err = exit.Interruptible(execution.Signals, func(ctx context.Context) error {
		for ctx.Err() == nil && session.IsRunning() {
			time.Sleep(20 * time.Millisecond)
		}
		return nil
	})
	if err != nil {
		return err
	}
	ended := readEnd(session)
	sayMessagesAndRemove(session, result.Message)
	offer(m, v, execution.Signals)
	return ended.outcome()
}

func readEnd(session store.Session) end {
	ended, err := atomicfile.Load[end](session.EndPath(), endVersion)
	if err != nil {
		ended.Error = "the agent was cut off, as when this machine is restarted"
	}
	return ended
}

func (e end) outcome() error {
	if e.Error != "" {
		return errors.New(e.Error)
	}
	return exit.Status(e.Status)
}

// sayMessagesAndRemove prints what the keeper has said, but for a message that the user has had already.
func sayMessagesAndRemove(session store.Session, known string) {
	messages, _ := readfile.Regular(session.MessagesPath(), readfile.MaxSettings) // Another may have taken them.
	for line := range strings.Lines(string(messages)) {
		line = strings.TrimSuffix(line, "\n")
		if line != "quoll: "+known {
			report.Plain(line)
		}
	}
	report.Warn(session.Remove())
}

// reportEnded tells the user of the sessions that have ended while nobody looked. It returns the outcome of the last,
// or nil if there is none.
func reportEnded(v store.VM) (lastErr error) {
	for _, session := range v.Sessions() {
		if session.IsRunning() || session.IsViewed() {
			continue
		}
		ended := readEnd(session)
		if ended.Error != "" {
			report.Say("while you were away, the agent was lost: " + ended.Error)
		} else {
			report.Say(fmt.Sprint("while you were away, the agent ended with status ", ended.Status))
		}
		lines := strings.Split(ended.Screen, "\n")
		fmt.Fprintln(&report.Quoter{}, strings.Join(lines[max(0, len(lines)-maxScreenLines):], "\n"))
		sayMessagesAndRemove(session, "")
		lastErr = ended.outcome()
	}
	return lastErr
}
