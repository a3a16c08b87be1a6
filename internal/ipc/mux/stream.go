package mux

import (
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"quoll/internal/ipc/link"
	"quoll/schemas/muxframe"
)

// A Stream is a net.Conn that can be half closed.
type Stream struct {
	session *Session
	id      uint32
	writing sync.Mutex // keeps the frames of one Write together

	mu            sync.Mutex
	changed       chan struct{} // closed and replaced whenever a field below changes
	buffer        queue
	window        int
	earned        int // twice the bytes ever read, up to maxWindow: only a stream that is read grows
	consumed      int // bytes read for which the peer has no new credit yet
	credit        int
	peerFinished  bool
	peerClosed    bool
	wasReset      bool
	onReset       func()
	closed        bool
	readDeadline  time.Time
	writeDeadline time.Time
}

func newStream(session *Session, id uint32) *Stream {
	return &Stream{session: session, id: id, window: firstWindow, credit: firstWindow, changed: make(chan struct{})}
}

// ID returns the stream's number on the wire.
func (s *Stream) ID() uint32 { return s.id }

func (s *Stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// await returns once ready holds, with s.mu held, or with an error and s.mu not held.
func (s *Stream) await(deadline *time.Time, ready func() bool) error {
	for lost := false; ; {
		s.mu.Lock()
		changed, until := s.changed, *deadline
		var err error
		switch {
		case s.closed:
			err = net.ErrClosed
		case !until.IsZero() && !time.Now().Before(until):
			err = os.ErrDeadlineExceeded
		case ready():
			return nil
		case lost:
			err = s.session.Wait()
		}
		s.mu.Unlock()
		if err != nil {
			return err
		}
		var expired <-chan time.Time
		if !until.IsZero() {
			expired = time.After(time.Until(until))
		}
		select {
		case <-changed:
		case <-expired:
		case <-s.session.done:
			lost = true
		}
	}
}

func (s *Stream) receive(frame muxframe.Frame) (err error) {
	s.update(func() {
		if s.closed {
			return // It crossed our close.
		}
		switch frame.Which() {
		case muxframe.Frame_Which_data:
			data, bad := frame.Data()
			if bad != nil || s.peerFinished || s.buffer.size+s.consumed+len(data) > s.window {
				err = fmt.Errorf("%w: data without credit", link.ErrMalformed)
				return
			}
			s.buffer.write(data)
		case muxframe.Frame_Which_credit:
			if s.credit += int(frame.Credit()); s.credit > maxWindow {
				err = fmt.Errorf("%w: more credit than a window", link.ErrMalformed)
			}
		case muxframe.Frame_Which_finish:
			s.peerFinished = true
		case muxframe.Frame_Which_close:
			if !s.peerFinished {
				s.wasReset = true
				s.notifyReset()
			}
			s.peerFinished, s.peerClosed = true, true
		default:
			err = fmt.Errorf("%w: unknown frame", link.ErrMalformed)
		}
	})
	return err
}

// OnReset has f called, on a goroutine of its own, if the peer closes the stream without having finished it.
// It is for an owner that may be neither reading nor writing then, and so would not find out.
func (s *Stream) OnReset(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onReset = f
	s.notifyReset()
}

// notifyReset calls onReset once both it and a reset have come. Its caller holds s.mu.
func (s *Stream) notifyReset() {
	if s.wasReset && s.onReset != nil {
		go s.onReset()
	}
}

func (s *Stream) readable() bool { return s.buffer.size > 0 || s.peerFinished }

// AwaitData returns when a Read would not block, so that its caller need hold no buffer meanwhile.
func (s *Stream) AwaitData() {
	if s.await(&s.readDeadline, s.readable) == nil { // Otherwise the Read says why.
		s.mu.Unlock()
	}
}

// consume returns the credit that is due once n more bytes have been read. Its caller holds s.mu.
func (s *Stream) consume(n int) (credit int) {
	s.consumed += n
	s.earned = min(s.earned+2*n, maxWindow)
	if s.consumed < s.window/4 {
		return 0
	}
	promised := s.window - s.consumed // Credit cannot be taken back.
	s.window = s.session.reserve.resize(s.window, promised, s.earned)
	s.consumed = 0
	return s.window - promised
}

func (s *Stream) Read(p []byte) (int, error) {
	if err := s.await(&s.readDeadline, s.readable); err != nil {
		return 0, err
	}
	if s.buffer.size == 0 {
		s.mu.Unlock()
		return 0, io.EOF
	}
	n := s.buffer.read(p)
	credit := s.consume(n)
	s.mu.Unlock()
	if credit > 0 {
		// If the wire is lost, the Read after the last buffered byte says so.
		_ = s.session.send(s.id, func(f muxframe.Frame) error { f.SetCredit(uint32(credit)); return nil })
	}
	return n, nil
}

func (s *Stream) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	written := 0
	for written < len(p) {
		if err := s.await(&s.writeDeadline, func() bool { return s.credit > 0 || s.peerClosed }); err != nil {
			return written, err
		}
		chunk, refused := p[written:][:min(len(p)-written, s.credit, maxData)], s.peerClosed
		s.credit -= len(chunk)
		s.mu.Unlock()
		if refused {
			return written, io.ErrClosedPipe
		}
		if err := s.session.send(s.id, func(f muxframe.Frame) error { return f.SetData(chunk) }); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

// CloseWrite lets the peer read to the end, and leaves our reading open.
func (s *Stream) CloseWrite() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.session.send(s.id, func(f muxframe.Frame) error { f.SetFinish(); return nil })
}

// Close ends the stream. The peer still gets what was written.
func (s *Stream) Close() error {
	var again bool
	s.update(func() {
		again, s.closed = s.closed, true
		s.buffer = queue{}
		s.window = s.session.reserve.resize(s.window, 0, 0)
	})
	if again {
		return nil
	}
	s.session.remove(s.id)
	return s.session.sendClose(s.id)
}

// SetDeadline implements net.Conn.
func (s *Stream) SetDeadline(t time.Time) error {
	s.update(func() { s.readDeadline, s.writeDeadline = t, t })
	return nil
}

// SetReadDeadline implements net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error {
	s.update(func() { s.readDeadline = t })
	return nil
}

// SetWriteDeadline implements net.Conn. It bounds the wait for credit, not a write to the wire.
func (s *Stream) SetWriteDeadline(t time.Time) error {
	s.update(func() { s.writeDeadline = t })
	return nil
}

// LocalAddr implements net.Conn. A stream has no address.
func (s *Stream) LocalAddr() net.Addr { return &net.UnixAddr{Net: "mux"} }

// RemoteAddr implements net.Conn.
func (s *Stream) RemoteAddr() net.Addr { return s.LocalAddr() }
