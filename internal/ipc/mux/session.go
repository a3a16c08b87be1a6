// Package mux carries many streams on one wire, as muxframe.capnp describes.
// It trusts the peer with nothing but a bounded amount of memory.
package mux

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"

	"quoll/internal/ipc/link"
	"quoll/schemas/muxframe"
)

// maxData keeps one stream from holding the wire for long.
const maxData = 64 << 10

// ErrLost is the error of every stream on a wire that has ended.
var ErrLost = errors.New("the wire has closed")

// A Side decides which stream numbers a session opens. The two ends must differ.
type Side uint32

// The two sides.
const (
	Odd  Side = 1
	Even Side = 2
)

// A Session is one end of a wire that carries streams.
type Session struct {
	conn     io.Closer
	wire     *link.Wire
	builder  builder
	side     Side
	reserve  reserve
	accepted chan *Stream
	done     chan struct{}
	err      error // set before done closes

	mu       sync.Mutex
	streams  map[uint32]*Stream
	next     uint32
	incoming int // streams that the peer opened and we have not closed
}

// New starts a session. The peer may have maxIncoming streams open, and further ones are closed at once.
func New(conn io.ReadWriteCloser, side Side, maxIncoming int) *Session {
	buffered := struct {
		io.Reader
		io.Writer
	}{bufio.NewReader(conn), conn}
	s := &Session{
		conn:     conn,
		wire:     link.NewWire(buffered, maxFrame),
		side:     side,
		accepted: make(chan *Stream, maxIncoming),
		done:     make(chan struct{}),
		streams:  map[uint32]*Stream{},
		next:     uint32(side),
	}
	s.wire.Scratch = make([]byte, maxFrame) // Each frame's data is copied to its stream.
	go func() {
		for s.err == nil {
			s.err = s.receive()
		}
		_ = conn.Close()
		close(s.done)
	}()
	return s
}

// Open starts a stream.
func (s *Session) Open() (*Stream, error) {
	s.mu.Lock()
	stream := newStream(s, s.next)
	s.next += 2
	s.streams[stream.id] = stream
	s.mu.Unlock()
	if err := s.send(stream.id, openFrame); err != nil {
		s.remove(stream.id)
		return nil, err
	}
	return stream, nil
}

// Accept returns the next stream that the peer opened.
func (s *Session) Accept() (*Stream, error) {
	select {
	case stream := <-s.accepted:
		return stream, nil
	case <-s.done:
		return nil, s.Wait()
	}
}

// Wait returns why the session ended, once it has.
func (s *Session) Wait() error {
	<-s.done
	return fmt.Errorf("%w: %w", ErrLost, s.err)
}

// Close ends the session and all its streams.
func (s *Session) Close() error { return s.conn.Close() }

func (s *Session) send(id uint32, body frameBody) error {
	s.builder.Lock()
	defer s.builder.Unlock()
	frame, err := s.builder.build(id, body)
	if err == nil {
		err = s.wire.Write(frame)
	}
	if err != nil {
		_ = s.conn.Close() // Part of a frame may have gone.
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	return nil
}

func (s *Session) receive() error {
	frame, err := link.Receive(s.wire, muxframe.ReadRootFrame)
	if err != nil {
		return err
	}
	if frame.Which() == muxframe.Frame_Which_open {
		return s.acceptOpen(frame.Stream())
	}
	s.mu.Lock()
	stream := s.streams[frame.Stream()]
	s.mu.Unlock()
	if stream == nil {
		return nil // The peer sent this before it had our close.
	}
	return stream.receive(frame)
}

func (s *Session) isOurs(id uint32) bool { return id%2 == uint32(s.side)%2 }

// acceptOpen handles the peer's opening of a stream.
func (s *Session) acceptOpen(id uint32) error {
	s.mu.Lock()
	if cap(s.accepted) == 0 || s.isOurs(id) || s.streams[id] != nil {
		s.mu.Unlock()
		return fmt.Errorf("%w: the peer may not open stream %d", link.ErrMalformed, id)
	}
	if s.incoming == cap(s.accepted) {
		s.mu.Unlock()
		return s.send(id, closeFrame)
	}
	stream := newStream(s, id)
	s.streams[id] = stream
	s.incoming++
	s.mu.Unlock()
	s.accepted <- stream
	return nil
}

func (s *Session) remove(id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.streams, id)
	if !s.isOurs(id) {
		s.incoming--
	}
}
