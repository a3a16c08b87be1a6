// Package link carries Cap'n Proto between Quoll's processes and to the guest.
// It trusts no peer: every message is bounded before it is read.
package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"capnproto.org/go/capnp/v3"
)

// ErrMalformed means that the peer broke the wire's rules. Nothing more can be read from it.
var ErrMalformed = errors.New("malformed message")

const (
	// maxDepth is deeper than any of our schemas nests.
	maxDepth = 16

	// A message is a header and then its words. The header has the number of segments less one, and the size of the
	// first segment in words.
	headerSize = 8
	wordSize   = 8
)

// A Wire carries plain messages of one segment each, in the standard framing.
// It never reads ahead, so the stream can be handed on between messages.
// Any goroutine may send; one at a time may receive.
type Wire struct {
	// Scratch, if set, receives each message that fits in it. Such a message is valid only until the next.
	Scratch []byte

	rw     io.ReadWriter
	limit  int
	header [headerSize]byte
	sendMu sync.Mutex
}

// NewWire returns a wire for messages of at most limit bytes.
func NewWire(rw io.ReadWriter, limit int) *Wire {
	return &Wire{rw: rw, limit: limit}
}

// Receive returns the next message. The error is io.EOF only between messages.
func (w *Wire) Receive() (*capnp.Message, error) {
	header := w.header[:]
	if _, err := io.ReadFull(w.rw, header); err != nil {
		return nil, err
	}
	extraSegments := binary.LittleEndian.Uint32(header[:4])
	size := int64(binary.LittleEndian.Uint32(header[4:])) * wordSize
	//guard:message-size false
	tooLarge := size > int64(w.limit)
	if extraSegments != 0 || size == 0 || tooLarge {
		return nil, fmt.Errorf("%w: not one segment of at most %d bytes", ErrMalformed, w.limit)
	}
	body := slices.Grow(w.Scratch[:0], int(size))[:size:size]
	_, err := io.ReadFull(w.rw, body)
	if errors.Is(err, io.EOF) {
		return nil, io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, err
	}
	// Pointers may share a target, so a small message could otherwise read as a huge one.
	traverse := 4 * uint64(len(body))
	return &capnp.Message{Arena: capnp.SingleSegment(body), TraverseLimit: traverse, DepthLimit: maxDepth}, nil
}

// Write sends a message that Build made.
func (w *Wire) Write(message []byte) error {
	if len(message)-headerSize > w.limit {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", len(message), w.limit)
	}
	w.sendMu.Lock()
	defer w.sendMu.Unlock()
	_, err := w.rw.Write(message)
	return err
}

// WriteAll sends messages that follow each other, and that are known to be within the limit, in one write.
func (w *Wire) WriteAll(messages []byte) error {
	w.sendMu.Lock()
	defer w.sendMu.Unlock()
	_, err := w.rw.Write(messages)
	return err
}

// Build returns the bytes of a message whose root fill has set.
func Build[M ~capnp.StructKind](newRoot func(*capnp.Segment) (M, error), fill func(M) error) ([]byte, error) {
	message, segment := capnp.NewSingleSegmentMessage(nil)
	defer message.Release()
	root, err := newRoot(segment)
	if err != nil {
		return nil, err
	}
	if err := fill(root); err != nil {
		return nil, err
	}
	return message.Marshal()
}

// Send builds a message and sends it.
func Send[M ~capnp.StructKind](w *Wire, newRoot func(*capnp.Segment) (M, error), fill func(M) error) error {
	message, err := Build(newRoot, fill)
	if err != nil {
		return err
	}
	return w.Write(message)
}

// Receive returns the root of the next message.
func Receive[M ~capnp.StructKind](w *Wire, readRoot func(*capnp.Message) (M, error)) (M, error) {
	message, err := w.Receive()
	if err != nil {
		return M{}, err
	}
	root, err := readRoot(message)
	if err != nil {
		return M{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return root, nil
}
