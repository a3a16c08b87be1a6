package mux

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"quoll/schemas/link"
)

// A Stream is a net.Conn that can be half closed.
type Stream struct {
	session *Session
	id      uint32
	writing sync.Mutex // keeps the frames of one Write together

	mu            sync.Mutex
	changed       chan struct{} // closed and replaced whenever a field below changes
	buffer        bytes.Buffer
	consumed      int // bytes read for which the peer has no new credit yet
	credit        int
	peerFinished  bool
	peerClosed    bool
	closed        bool
	readDeadline  time.Time
	writeDeadline time.Time
}

func newStream(session *Session, id uint32) *Stream {
	return &Stream{session: session, id: id, credit: window, changed: make(chan struct{})}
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

func (s *Stream) receive(frame Frame) (err error) {
	s.update(func() {
		switch frame.Which() {
		case Frame_Which_data:
			data, bad := frame.Data()
			if bad != nil || s.peerFinished || s.buffer.Len()+s.consumed+len(data) > window {
				err = fmt.Errorf("%w: data without credit", link.ErrMalformed)
				return
			}
			s.buffer.Write(data)
		case Frame_Which_credit:
			if s.credit += int(frame.Credit()); s.credit > window {
				err = fmt.Errorf("%w: credit for data never sent", link.ErrMalformed)
			}
		case Frame_Which_finish:
			s.peerFinished = true
		case Frame_Which_close:
			s.peerFinished, s.peerClosed = true, true
		default:
			err = fmt.Errorf("%w: unknown frame", link.ErrMalformed)
		}
	})
	return err
}

func (s *Stream) Read(p []byte) (int, error) {
	if err := s.await(&s.readDeadline, func() bool { return s.buffer.Len() > 0 || s.peerFinished }); err != nil {
		return 0, err
	}
	n, err := s.buffer.Read(p)
	s.consumed += n
	var credit int
	if s.consumed >= window/4 {
		credit, s.consumed = s.consumed, 0
	}
	s.mu.Unlock()
	if credit > 0 {
		// If the wire is lost, the Read after the last buffered byte says so.
		_ = s.session.send(s.id, func(f Frame) error { f.SetCredit(uint32(credit)); return nil })
	}
	return n, err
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
		if err := s.session.send(s.id, func(f Frame) error { return f.SetData(chunk) }); err != nil {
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
	return s.session.send(s.id, func(f Frame) error { f.SetFinish(); return nil })
}

// Close ends the stream. The peer still gets what was written.
func (s *Stream) Close() error {
	var again bool
	s.update(func() { again, s.closed = s.closed, true })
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
