// Package machine sees one guest from boot to its end. It waits for the guest only within deadlines.
package machine

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"quoll/internal/audit"
	"quoll/internal/ipc/mux"
	"quoll/schemas/agent"
	"quoll/vmmd/internal/guest"
	"quoll/vmmd/internal/hypervisor"
)

// Deadlines say how long the guest has for each step.
type Deadlines struct{ Hello, Setup, Stop time.Duration }

// DeadlinesFor is short with an accelerator that is on trial: on some hosts KVM opens and then
// never runs the guest.
func DeadlinesFor(trial bool) Deadlines {
	d := Deadlines{Hello: 2 * time.Minute, Setup: 2 * time.Minute, Stop: 30 * time.Second}
	if trial {
		d.Hello = 30 * time.Second
	}
	return d
}

// ErrSilent means that the guest never spoke.
var ErrSilent = errors.New("the guest did not boot")

// ErrReset is how a panic looks too. Only the console tells them apart.
var ErrReset = errors.New("the guest rebooted")

// A Supervisor is what the machine reports to.
type Supervisor interface {
	Ready() error
	Record(audit.Event)
	// AwaitRoom reports a pause, and returns when the guest should go on.
	AwaitRoom() error
}

// A Machine is a guest to run.
type Machine struct {
	Hypervisor hypervisor.Hypervisor
	Supervisor Supervisor
	Deadlines  Deadlines
	Setup      agent.Setup

	// Command, if set, runs at boot, and the guest is shut down when it ends.
	// Its output goes to Output. Unless KeepStdin is set, it has no input.
	Command   *agent.Command
	Output    io.ReadWriter
	KeepStdin bool

	// ClockJumps yields when the guest should be told the time.
	ClockJumps <-chan struct{}

	// Timeout, if set, is how long the guest runs before it is shut down.
	Timeout time.Duration

	// Clients yields `quoll exec` connections.
	Clients <-chan io.ReadWriteCloser

	// Stop closes when the guest should shut down.
	Stop <-chan struct{}
	// Save, if set, makes a template of the guest, which is then never set up.
	Save func() error

	guest   *guest.Guest
	own     ownCommand
	pinging chan struct{}
	paused  atomic.Bool
	resumed chan struct{}
	// lastResume is a Unix time, in nanoseconds.
	lastResume atomic.Int64
}

// Run returns how the guest ended if that was in good order, and otherwise an error. The guest may
// then still be running, until this process exits.
func (m *Machine) Run() (string, error) {
	ended := make(chan hypervisor.End, 1)
	m.resumed = make(chan struct{}, 1)
	err := m.await(m.Deadlines.Hello, ended, func() error {
		wire, err := m.Hypervisor.Boot()
		if err != nil {
			return err
		}
		if m.guest = guest.New(wire); m.Save != nil {
			return m.guest.Settle()
		}
		go func() { ended <- m.waitThroughPauses() }()
		return m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_hello})
	})
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrSilent, err)
	}
	if m.Save != nil {
		return m.save()
	}
	m.Setup.UnixNanos, m.Setup.Entropy = time.Now().UnixNano(), make([]byte, 32)
	_, _ = rand.Read(m.Setup.Entropy)
	err = m.await(m.Deadlines.Setup, ended, func() error {
		return m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_setup, Setup: &m.Setup})
	})
	if err != nil {
		return "", fmt.Errorf("the guest could not be set up: %w", err)
	}
	if err := m.Supervisor.Ready(); err != nil {
		return "", err
	}
	return m.watch(ended)
}

func (m *Machine) save() (string, error) {
	err := m.await(m.Deadlines.Setup, nil, m.Save)
	if err == nil {
		err = m.Supervisor.Ready()
	}
	if err == nil {
		<-m.Stop
	}
	return "it was saved", err
}

func (m *Machine) await(deadline time.Duration, ended <-chan hypervisor.End, step func() error) error {
	done := make(chan error, 1)
	go func() { done <- step() }()
	select {
	case err := <-done:
		if errors.Is(err, mux.ErrLost) {
			return explainLoss(m.guest.Lost(), ended)
		}
		return err
	case end := <-ended:
		return endings[end]
	case <-m.Stop:
		return errors.New("it was stopped")
	case <-time.After(deadline):
		return fmt.Errorf("it said nothing for %s", deadline)
	}
}

var endings = map[hypervisor.End]error{
	hypervisor.Vanished:   errors.New("the hypervisor ended unexpectedly"),
	hypervisor.PoweredOff: errors.New("the guest powered itself off"),
	hypervisor.Reset:      ErrReset,
}

// explainLoss prefers the hypervisor's account, since the wire closes whenever the guest ends.
func explainLoss(err error, ended <-chan hypervisor.End) error {
	select {
	case end := <-ended:
		return endings[end]
	case <-time.After(time.Second):
		return fmt.Errorf("the guest's agent was lost: %w", err)
	}
}

// byItself takes a guest that has powered itself off to have ended in good order.
func byItself(ending error) (string, error) {
	if errors.Is(ending, endings[hypervisor.PoweredOff]) {
		return ending.Error(), nil
	}
	return "", ending
}

func (m *Machine) watch(ended <-chan hypervisor.End) (string, error) {
	var finished <-chan string
	if m.Command != nil {
		finished = m.startCommand()
	}
	lost, over := make(chan error, 1), make(chan struct{})
	defer close(over)
	m.pinging = make(chan struct{}, 1)
	go m.serveClients()
	go m.keepTime(over)
	go func() { lost <- m.guest.Lost() }()

	var expired <-chan time.Time
	if m.Timeout > 0 {
		expired = time.After(m.Timeout)
	}

	reason := "it was stopped"
	select {
	case <-m.Stop:
	case <-expired:
		reason = fmt.Sprint("it timed out after ", m.Timeout)
	case reason = <-finished:
	case end := <-ended:
		return byItself(endings[end])
	case err := <-lost:
		return byItself(explainLoss(err, ended))
	}
	go func() { _ = m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_shutdown}) }() // It is never answered.
	for {
		select {
		case end := <-ended:
			if end != hypervisor.PoweredOff {
				return "", endings[end]
			}
			return reason, nil
		case <-time.After(m.Deadlines.Stop):
			if !m.pausedWithin(m.Deadlines.Stop) {
				return "", fmt.Errorf("the guest did not shut down within %s, so the stop was forced", m.Deadlines.Stop)
			}
		}
	}
}
