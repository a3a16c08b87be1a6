package relay

import (
	"crypto/tls"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
	"quoll/netd/internal/claim"
	"quoll/netd/internal/nic"
)

// lastBytes is how long the guest has to take what came before a reset, since passing that on discards it.
const lastBytes = 250 * time.Millisecond

// lastUpload is how long the other side has to take what the guest sent before its own reset.
const lastUpload = time.Second

// A copier passes bytes on until they end.
type copier func(to io.Writer, from io.Reader) error

// splice copies both ways, passing on each half close, and calls done when both have ended or one
// has failed. It may return before. A stream that was cut must not look complete, so both sides are
// then reset; but after a claim.Refusal, near is left for done to answer.
func (h *holder) splice(near, far io.ReadWriteCloser, outward copier, done func(error)) {
	s := &splicing{holder: h, near: near, far: far, towardsFar: watched{Writer: far}, sent: make(chan error, 1), done: done}
	for _, side := range []io.Closer{near, far} {
		if guest, ok := side.(guestConn); ok {
			s.watchForReset(guest)
		}
	}
	send := func() { s.send(outward) }
	if guest, ok := near.(guestConn); ok && h.outward.rests {
		guest.restUntil(readable)(send)
	} else {
		go send()
	}
	s.receive()
}

type splicing struct {
	*holder
	near, far  io.ReadWriteCloser
	towardsFar watched
	sent       chan error
	cutBy      atomic.Pointer[error]
	done       func(error)
	ended      atomic.Bool
}

// watchForReset ends a connection that the guest has reset while neither copy is waiting for the guest.
func (s *splicing) watchForReset(guest guestConn) {
	check := func(waiter.EventMask) {
		if tcp.EndpointState(guest.endpoint.State()) != tcp.StateError || s.ended.Load() {
			return
		}
		time.AfterFunc(lastUpload, func() {
			if !s.ended.Load() {
				reset(s.far)
				reset(s.near)
			}
		})
	}
	guest.queue.EventRegister(new(waiter.NewFunctionEntry(waiter.EventErr, check)))
	check(waiter.EventErr)
}

func (s *splicing) send(pass copier) {
	err := pass(&s.towardsFar, s.near)
	if rest, ok := errors.AsType[resting](err); ok {
		rest(func() { s.send(s.outward.copyAll) })
		return
	}
	// A server may answer and hang up before it has read everything. That answer must arrive.
	if halfClose(s.far, err) != nil && !s.towardsFar.failed {
		s.cutBy.Store(&err)
		s.cut(err)
	}
	s.sent <- err
}

func (s *splicing) receive() {
	err := s.inward.copyAll(s.near, s.far)
	if rest, ok := errors.AsType[resting](err); ok {
		rest(s.receive)
		return
	}
	if halfClose(s.near, err) == nil || s.cutBy.Load() != nil {
		err = <-s.sent
	}
	if first := s.cutBy.Load(); first != nil {
		err = *first
	} else if err != nil {
		select {
		case <-time.After(lastBytes):
		case <-s.evicted:
		}
		s.cut(err)
	}
	s.ended.Store(true)
	s.done(err)
}

func (s *splicing) cut(err error) {
	reset(s.far)
	if _, refused := errors.AsType[*claim.Refusal](err); !refused {
		reset(s.near)
	} else if guest, ok := s.near.(guestConn); ok {
		// A guest that does not read must not hold its refusal up, by a write or by a rest.
		_ = guest.SetWriteDeadline(time.Now())
		guest.endpoint.SocketOptions().SetSendBufferSize(2*nic.MaxBuffer, true)
	}
}

type watched struct {
	io.Writer
	failed bool
}

func (w *watched) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.failed = err != nil
	return n, err
}

func halfClose(to io.Writer, err error) error {
	if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil {
		_ = half.CloseWrite() // If that side has gone, the other direction finds out.
	}
	return err
}

// reset closes a connection so that its peer sees an error, and what is unsent stays so.
func reset(conn io.Closer) {
	switch conn := conn.(type) {
	case *tls.Conn:
		reset(conn.NetConn())
		return
	case guestConn:
		conn.endpoint.Abort()
	case interface{ SetLinger(int) error }:
		_ = conn.SetLinger(0)
	}
	_ = conn.Close()
}
