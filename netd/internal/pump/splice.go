package pump

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"quoll/netd/internal/guestsock"
	"quoll/netd/internal/hostcheck"
	"quoll/netd/internal/hostsock"
	"quoll/netd/internal/nic"
)

const (
	// nearDrainTime is how long the near side has to take what came before a reset, since passing that on discards it.
	nearDrainTime = 250 * time.Millisecond

	// guestResetDelay is how long the other side has to take what the guest sent before its own reset.
	guestResetDelay = time.Second
)

// Splice copies both ways, passing on each half close, and calls done when both directions have ended or one has
// failed. It may return before that. near is the side that opened the connection, and outward copies what it sends.
//
// A stream that was cut must not look complete, so both sides are then reset. But after a hostcheck.Refusal, near is
// left for done to answer.
func (p *Pair) Splice(near, far io.ReadWriteCloser, outward Copier, done func(error)) {
	s := &splice{
		pair:     p,
		near:     near,
		far:      far,
		toFar:    watchedWriter{Writer: far},
		sendDone: make(chan error, 1),
		done:     done,
	}
	for _, side := range []io.Closer{near, far} {
		if guest, ok := side.(guestsock.Conn); ok {
			guest.OnReset(s.afterGuestReset)
		}
	}
	send := func() { s.send(outward) }
	if guest, ok := near.(guestsock.Conn); ok && p.Outward.parks {
		guest.WhenReady(guestsock.Readable, send)
	} else {
		go send()
	}
	s.receive()
}

// A splice is one call of Splice. Its state is here, and not on a stack, so that either direction can park.
type splice struct {
	pair      *Pair
	near, far io.ReadWriteCloser
	toFar     watchedWriter
	done      func(error)

	sendDone chan error
	cutBy    atomic.Pointer[error] // the error for which send has cut the connection
	ended    atomic.Bool
}

// afterGuestReset ends a connection that the guest has reset while neither copy is waiting for the guest.
func (s *splice) afterGuestReset() {
	if s.ended.Load() {
		return
	}
	time.AfterFunc(guestResetDelay, func() {
		if !s.ended.Load() {
			reset(s.far)
			reset(s.near)
		}
	})
}

// send copies from near to far.
func (s *splice) send(copier Copier) {
	err := copier(&s.toFar, s.near)
	if park, ok := errors.AsType[parked](err); ok {
		park(func() { s.send(s.pair.Outward.Copy) }) // A check never parks, so it is done by now.
		return
	}
	switch {
	case err == nil:
		halfClose(s.far)
	case s.toFar.failed:
		// A server may answer and hang up before it has read everything. That answer must arrive.
	default:
		s.cutBy.Store(&err)
		s.cut(err)
	}
	s.sendDone <- err
}

// receive copies from far to near, and then ends the splice.
func (s *splice) receive() {
	err := s.pair.Inward.Copy(s.near, s.far)
	if park, ok := errors.AsType[parked](err); ok {
		park(s.receive)
		return
	}
	if err == nil {
		halfClose(s.near)
	}
	if err == nil || s.cutBy.Load() != nil {
		err = <-s.sendDone
	}
	if first := s.cutBy.Load(); first != nil {
		err = *first
	} else if err != nil {
		select {
		case <-time.After(nearDrainTime):
		case <-s.pair.evicted:
		}
		s.cut(err)
	}
	s.ended.Store(true)
	s.done(err)
}

func (s *splice) cut(err error) {
	reset(s.far)
	if _, refused := errors.AsType[*hostcheck.Refusal](err); !refused {
		reset(s.near)
		return
	}
	if guest, ok := s.near.(guestsock.Conn); ok {
		// A guest that does not read must not hold its refusal up, by a write that blocks or a copy that is parked.
		_ = guest.SetWriteDeadline(time.Now()) // It cannot fail.
		guest.SetSendBuffer(2 * nic.MaxBuffer)
	}
}

// A watchedWriter tells a copy that failed to write from one that failed to read.
type watchedWriter struct {
	io.Writer
	failed bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.failed = err != nil
	return n, err
}

func halfClose(side io.Writer) {
	if half, ok := side.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // If that side has gone, the other direction finds out.
	}
}

// reset closes either kind of side so that its peer sees an error.
func reset(side io.Closer) {
	if guest, ok := side.(guestsock.Conn); ok {
		guest.Abort()
	}
	hostsock.Reset(side)
}
