// Package machine sees one guest from boot to its end. It does not trust the guest, and waits for it only within
// deadlines.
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
	"quoll/internal/logs"
	"quoll/schemas/agent"
	"quoll/vmmd/internal/guest"
	"quoll/vmmd/internal/hypervisor"
)

// Deadlines say how long the guest has for each step.
type Deadlines struct{ Hello, Setup, Stop time.Duration }

// DeadlinesFor returns the usual deadlines. The first is shorter for an accelerator that is on trial, because on some
// hosts KVM opens and then never runs the guest.
func DeadlinesFor(trial bool) Deadlines {
	d := Deadlines{Hello: 2 * time.Minute, Setup: 2 * time.Minute, Stop: 30 * time.Second}
	if trial {
		d.Hello = 30 * time.Second
	}
	return d
}

var (
	// ErrSilent means that the guest never spoke.
	ErrSilent = errors.New("the guest did not boot")

	// ErrReset means that the guest has rebooted or panicked. Only the console tells the two apart.
	ErrReset = errors.New("the guest rebooted")

	errPoweredOff = errors.New("the guest powered itself off")
	errVanished   = errors.New("the hypervisor ended unexpectedly")
)

// A Supervisor is what the machine reports to.
type Supervisor interface {
	Ready() error
	Record(audit.Event)
	// AwaitRoom reports a pause, and returns when the guest should go on.
	AwaitRoom() error
}

// A Machine is one guest and its hypervisor. Set the exported fields, and call Run once.
type Machine struct {
	Hypervisor hypervisor.Hypervisor
	Supervisor Supervisor
	Deadlines  Deadlines
	Setup      agent.Setup

	// Command, if set, runs at boot, and the guest is shut down when it ends.
	// Its output goes to Output, as output.capnp says. Unless KeepStdin is set, it has no input.
	Command   *agent.Command
	Output    io.ReadWriter
	KeepStdin bool

	// ClockJumps yields when the guest should be told the time.
	ClockJumps <-chan struct{}

	// Timeout, if set, is how long the guest runs before it is shut down.
	Timeout time.Duration

	// Clients yields the quoll command's connections.
	Clients <-chan io.ReadWriteCloser

	// Stop closes when the guest should shut down.
	Stop <-chan struct{}

	// Save, if set, makes a template of the guest, which is then never set up. With SaveWithRoot, the guest first
	// mounts its root.
	Save         func() error
	SaveWithRoot bool

	guest    *guest.Guest
	own      ownCommand
	pingSlot chan struct{}

	// ended yields once, when the hypervisor says that the guest has ended.
	ended chan hypervisor.End

	paused     atomic.Bool
	resumed    chan struct{}
	lastResume atomic.Int64 // a Unix time, in nanoseconds
}

// Run returns why the guest ended if that was in good order, and otherwise an error. The guest may
// then still be running, until this process exits.
func (m *Machine) Run() (reason string, _ error) {
	m.ended = make(chan hypervisor.End, 1)
	m.resumed = make(chan struct{}, 1)
	m.pingSlot = make(chan struct{}, 1)
	if err := m.within(m.Deadlines.Hello, m.boot); err != nil {
		return "", fmt.Errorf("%w: %w", ErrSilent, err)
	}
	logs.Stderr.Phase("the guest has answered")
	if m.Save != nil {
		return "it was saved", m.save()
	}
	if err := m.within(m.Deadlines.Setup, m.setUp); err != nil {
		return "", fmt.Errorf("the guest could not be set up: %w", err)
	}
	if err := m.Supervisor.Ready(); err != nil {
		return "", err
	}
	return m.serve()
}

// boot returns when the guest's agent has answered.
func (m *Machine) boot() error {
	wire, err := m.Hypervisor.Boot()
	if err != nil {
		return err
	}
	m.guest = guest.New(wire)
	if m.Save != nil {
		return m.guest.BecomeTemplate(m.SaveWithRoot)
	}
	go func() { m.ended <- m.waitThroughPauses() }()
	return m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_hello})
}

func (m *Machine) setUp() error {
	m.Setup.UnixNanos = time.Now().UnixNano()
	m.Setup.Entropy = make([]byte, 32)
	_, _ = rand.Read(m.Setup.Entropy) // This never fails.
	return m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_setup, Setup: &m.Setup})
}

func (m *Machine) save() error {
	if err := m.within(m.Deadlines.Setup, m.Save); err != nil {
		return err
	}
	if err := m.Supervisor.Ready(); err != nil {
		return err
	}
	<-m.Stop
	return nil
}

// within runs a step of the start. It gives up if the deadline passes, the guest ends, or a stop is asked for.
func (m *Machine) within(deadline time.Duration, step func() error) error {
	done := make(chan error, 1)
	go func() { done <- step() }()
	select {
	case err := <-done:
		if errors.Is(err, mux.ErrLost) {
			return m.explainLoss(m.guest.Lost())
		}
		return err
	case end := <-m.ended:
		return errorFor(end)
	case <-m.Stop:
		return errors.New("it was stopped")
	case <-time.After(deadline):
		return fmt.Errorf("it said nothing for %s", deadline)
	}
}

func errorFor(end hypervisor.End) error {
	switch end {
	case hypervisor.PoweredOff:
		return errPoweredOff
	case hypervisor.Reset:
		return ErrReset
	default:
		return errVanished
	}
}

// explainLoss prefers the hypervisor's account to the wire's error, since the wire closes whenever the guest ends.
func (m *Machine) explainLoss(err error) error {
	select {
	case end := <-m.ended:
		return errorFor(end)
	case <-time.After(time.Second):
		return fmt.Errorf("the guest's agent was lost: %w", err)
	}
}

// endedByItself is Run's result for a guest that nobody asked to end. Only powering off counts as good order.
func endedByItself(err error) (reason string, _ error) {
	if errors.Is(err, errPoweredOff) {
		return err.Error(), nil
	}
	return "", err
}

// serve runs from when the guest is ready until it has ended.
func (m *Machine) serve() (reason string, _ error) {
	var commandEnded <-chan string
	if m.Command != nil {
		commandEnded = m.startOwnCommand()
	}
	go m.serveClients()
	done := make(chan struct{})
	defer close(done)
	go m.keepTime(done)
	lost := make(chan error, 1)
	go func() { lost <- m.guest.Lost() }()
	var timedOut <-chan time.Time
	if m.Timeout > 0 {
		timedOut = time.After(m.Timeout)
	}

	select {
	case <-m.Stop:
		reason = "it was stopped"
	case <-timedOut:
		reason = fmt.Sprint("it timed out after ", m.Timeout)
	case reason = <-commandEnded:
	case end := <-m.ended:
		return endedByItself(errorFor(end))
	case err := <-lost:
		return endedByItself(m.explainLoss(err))
	}
	if err := m.shutDown(); err != nil {
		return "", err
	}
	return reason, nil
}

// shutDown returns when the guest has powered off. A guest that has been paused gets its time again.
func (m *Machine) shutDown() error {
	go func() { _ = m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_shutdown}) }() // It is never answered.
	for {
		select {
		case end := <-m.ended:
			if end != hypervisor.PoweredOff {
				return errorFor(end)
			}
			return nil
		case <-time.After(m.Deadlines.Stop):
			if !m.pausedWithin(m.Deadlines.Stop) {
				return fmt.Errorf("the guest did not shut down within %s, so the stop was forced", m.Deadlines.Stop)
			}
		}
	}
}
