package machine

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/schemas/agent"
	"quoll/vmmd/internal/guest"
	"quoll/vmmd/internal/hypervisor"
)

// A fake is a hypervisor whose guest is a function, and a supervisor.
type fake struct {
	guest func(wire net.Conn)
	over  chan struct{}
	stop  chan struct{}
}

func (f *fake) Boot() (io.ReadWriteCloser, error) {
	near, far := net.Pipe()
	go f.guest(far)
	go func() {
		<-f.over
		_ = far.Close()
	}()
	return near, nil
}

func (f *fake) Wait() hypervisor.End {
	<-f.over
	return hypervisor.Vanished
}

func (f *fake) Ready() error {
	close(f.stop)
	return nil
}

func (*fake) Record(audit.Event) {}
func (*fake) AwaitRoom() error   { return nil }

func newFake(guest func(net.Conn)) *fake {
	return &fake{guest: guest, over: make(chan struct{}), stop: make(chan struct{})}
}

func (f *fake) machine() *Machine {
	return &Machine{Hypervisor: f, Supervisor: f, Deadlines: DeadlinesFor(true), Stop: f.stop}
}

// run runs a guest on a fake clock, and asks for a stop as soon as it is ready.
func run(t *testing.T, guest func(net.Conn)) (err error) {
	t.Helper()
	synctest.Test(t, func(*testing.T) {
		f := newFake(guest)
		clients := make(chan io.ReadWriteCloser)
		m := f.machine()
		m.Clients = clients
		_, err = m.Run()
		close(f.over)
		close(clients)
	})
	return err
}

// answering replies to the first requests, and to no others.
func answering(replies ...string) func(net.Conn) {
	return func(wire net.Conn) {
		session := mux.New(wire, mux.Even, 8)
		for _, reply := range replies {
			if stream, err := session.Accept(); err == nil {
				_ = agent.ReplyCodec.Send(link.NewWire(stream, agentwire.MaxMessage), agent.Reply{Error: reply})
			}
		}
	}
}

func TestEveryWaitForTheGuestEnds(t *testing.T) {
	assert.ErrorIs(t, run(t, func(net.Conn) {}), ErrSilent, "an accelerator that opens and runs nothing")

	err := run(t, answering(""))
	assert.ErrorContains(t, err, "could not be set up: it said nothing")
	assert.NotErrorIs(t, err, ErrSilent, "another accelerator would do no better")

	assert.ErrorContains(t, run(t, answering("", "")), "the stop was forced")
}

func TestWhatTheGuestSaysIsBounded(t *testing.T) {
	assert.Less(t, len(run(t, answering("", strings.Repeat("x", 50_000))).Error()), 1000)
	assert.ErrorIs(t, run(t, func(wire net.Conn) {
		go func() { _, _ = io.Copy(io.Discard, wire) }()
		_, _ = wire.Write([]byte("\x00\x00\x00\x00\xff\xff\xff\x7f"))
	}), link.ErrMalformed)
}

func TestAGuestIsSavedWithNoStreamOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int32
		// It takes longest to close its first stream.
		f := newFake(func(wire net.Conn) {
			session := mux.New(wire, mux.Even, 8)
			for {
				stream, err := session.Accept()
				if err != nil {
					return
				}
				open.Add(1)
				_ = agent.ReplyCodec.Send(link.NewWire(stream, agentwire.MaxMessage), agent.Reply{})
				time.AfterFunc(time.Second/time.Duration(stream.ID()), func() {
					open.Add(-1)
					_ = stream.Close()
				})
			}
		})
		defer close(f.over)
		whenSaved := int32(-1)
		m := f.machine()
		m.Save = func() error {
			whenSaved = open.Load()
			return nil
		}
		_, err := m.Run()
		require.NoError(t, err)
		assert.Zero(t, whenSaved)
	})
}

func TestTheGuestIsToldTheTimeAfterAJumpAndEachMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		jumps := make(chan struct{})
		over := make(chan struct{})
		defer close(over)
		defer far.Close()
		go (&Machine{guest: guest.New(near), ClockJumps: jumps}).keepTime(over)
		session := mux.New(far, mux.Even, 8)
		answer := func(after time.Duration) agent.Request {
			stream, err := session.Accept()
			require.NoError(t, err)
			defer stream.Close()
			wire := link.NewWire(stream, agentwire.MaxRequest)
			request, err := agent.RequestCodec.Receive(wire)
			require.NoError(t, err)
			time.Sleep(after)
			require.NoError(t, agent.ReplyCodec.Send(wire, agent.Reply{}))
			return request
		}
		jumps <- struct{}{}
		began := time.Now()
		answer(time.Hour) // One that was answered so late says nothing of when it arrived.
		for _, due := range []time.Duration{time.Hour, time.Hour + driftInterval} {
			require.Equal(t, agent.RequestMsg_Which_markClock, answer(0).Which)
			told := time.Unix(0, answer(0).SetClock)
			assert.Equal(t, time.Now().UnixNano(), told.UnixNano())
			assert.WithinDuration(t, began.Add(due), told, time.Second)
		}
	})
}
