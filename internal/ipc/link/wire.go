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

// maxDepth is deeper than any of our schemas nests.
const maxDepth = 16

// A Wire carries plain messages of one segment each, in the standard framing.
// It never reads ahead, so the stream can be handed on between messages.
// Any goroutine may send; one at a time may receive.
type Wire struct {
	Scratch []byte // if set, each message that fits is received here, and is good only until the next
	rw      io.ReadWriter
	limit   int
	sending sync.Mutex
}

// NewWire returns a wire for messages of at most limit bytes.
func NewWire(rw io.ReadWriter, limit int) *Wire {
	return &Wire{rw: rw, limit: limit}
}

// Receive returns the next message. The error is io.EOF only between messages.
func (w *Wire) Receive() (*capnp.Message, error) {
	var header [8]byte
	if _, err := io.ReadFull(w.rw, header[:]); err != nil {
		return nil, err
	}
	extraSegments, words := binary.LittleEndian.Uint32(header[:]), binary.LittleEndian.Uint32(header[4:])
	if extraSegments != 0 || words == 0 || int64(words)*8 > int64(w.limit) {
		return nil, fmt.Errorf("%w: not one segment of at most %d bytes", ErrMalformed, w.limit)
	}
	body := slices.Grow(w.Scratch[:0], int(words*8))[: words*8 : words*8]
	if _, err := io.ReadFull(w.rw, body); errors.Is(err, io.EOF) {
		return nil, io.ErrUnexpectedEOF
	} else if err != nil {
		return nil, err
	}
	// Pointers may share a target, so a small message could otherwise read as a huge one.
	traverse := 4 * uint64(len(body))
	return &capnp.Message{Arena: capnp.SingleSegment(body), TraverseLimit: traverse, DepthLimit: maxDepth}, nil
}

// Write sends a message that Build made.
func (w *Wire) Write(message []byte) error {
	if len(message)-8 > w.limit {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", len(message), w.limit)
	}
	w.sending.Lock()
	defer w.sending.Unlock()
	_, err := w.rw.Write(message)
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
