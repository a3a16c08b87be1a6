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
	writeMu sync.Mutex // keeps the frames of one Write together

	mu      sync.Mutex
	changed chan struct{} // closed and replaced whenever a field below changes

	// These fields are for reading. The peer may have window bytes that are in buffer or counted in consumed.
	buffer   queue
	window   int
	consumed int // bytes read for which the peer has no new credit yet
	earned   int // twice the bytes ever read, up to maxWindow: only a stream that is read grows

	// credit is how many more bytes we may send.
	credit int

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

// update makes a change with s.mu held, and wakes whoever awaits one.
func (s *Stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// await returns once ready holds, with s.mu held, or with an error and s.mu not held.
func (s *Stream) await(deadline *time.Time, ready func() bool) error {
	lost := false
	for {
		s.mu.Lock()
		changed := s.changed
		until := *deadline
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

func (s *Stream) receive(frame muxframe.Frame) error {
	var err error
	s.update(func() { err = s.applyFrame(frame) })
	return err
}

// applyFrame fails if the frame breaks the wire's rules. Its caller holds s.mu.
func (s *Stream) applyFrame(frame muxframe.Frame) error {
	if s.closed {
		return nil // The peer sent this before it had our close.
	}
	switch frame.Which() {
	case muxframe.Frame_Which_data:
		data, err := frame.Data()
		//guard:credit false
		overWindow := s.buffer.size+s.consumed+len(data) > s.window
		if err != nil || s.peerFinished || overWindow {
			return fmt.Errorf("%w: data without credit", link.ErrMalformed)
		}
		s.buffer.write(data)
	case muxframe.Frame_Which_credit:
		s.credit += int(frame.Credit())
		if s.credit > maxWindow {
			return fmt.Errorf("%w: more credit than a window", link.ErrMalformed)
		}
	case muxframe.Frame_Which_finish:
		s.peerFinished = true
	case muxframe.Frame_Which_close:
		if !s.peerFinished {
			s.wasReset = true
			s.notifyReset()
		}
		s.peerFinished = true
		s.peerClosed = true
	default:
		return fmt.Errorf("%w: unknown frame", link.ErrMalformed)
	}
	return nil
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

func (s *Stream) writable() bool { return s.credit > 0 || s.peerClosed }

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
		_ = s.session.send(s.id, creditFrame(credit))
	}
	return n, nil
}

func (s *Stream) Write(p []byte) (int, error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	written := 0
	for written < len(p) {
		if err := s.await(&s.writeDeadline, s.writable); err != nil {
			return written, err
		}
		size := min(len(p)-written, s.credit, maxData)
		chunk := p[written : written+size]
		refused := s.peerClosed
		s.credit -= len(chunk)
		s.mu.Unlock()
		if refused {
			return written, io.ErrClosedPipe
		}
		if err := s.session.send(s.id, dataFrame(chunk)); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

// CloseWrite lets the peer read to the end, and leaves our reading open.
func (s *Stream) CloseWrite() error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	return s.session.send(s.id, finishFrame)
}

// Close ends the stream. The peer still gets what was written.
func (s *Stream) Close() error {
	var wasClosed bool
	s.update(func() {
		wasClosed = s.closed
		s.closed = true
		s.buffer = queue{}
		s.window = s.session.reserve.resize(s.window, 0, 0)
	})
	if wasClosed {
		return nil
	}
	s.session.remove(s.id)
	return s.session.send(s.id, closeFrame)
}

// SetDeadline implements net.Conn.
func (s *Stream) SetDeadline(t time.Time) error {
	s.update(func() {
		s.readDeadline = t
		s.writeDeadline = t
	})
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
