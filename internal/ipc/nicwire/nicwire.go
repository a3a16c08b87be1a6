// Package nicwire carries Ethernet frames between netd and whoever has the guest's NIC. It trusts neither end.
//
// On Linux the socket is SOCK_SEQPACKET, and a message is whole frames, each after its length in four big-endian bytes.
// That is the format of QEMU's stream back end, which then takes many frames in one turn of its loop. A successor to
// netd starts at a message, so it is never out of step. Such a socket ignores any address that it is given.
//
// On macOS the socket is SOCK_DGRAM and a message is one bare frame, as Virtualization.framework wants.
package nicwire

import (
	"encoding/binary"
	"errors"
	"io"
	"syscall"
	"time"
)

const (
	lengthSize = 4

	// maxMessage is within what QEMU reads at once, and the least room that a socket is likely to have.
	maxMessage = 36 << 10

	// macOS says that the wire is full with ENOBUFS. A write is then tried again so often, after that delay.
	maxWriteRetries, writeRetryDelay = 1000, 100 * time.Microsecond
)

// A Wire reads and writes one frame in each call. One goroutine may read, while any number write.
type Wire struct {
	socket     io.ReadWriter
	hasLengths bool

	message, unread []byte
}

// New takes a socket of SocketType.
func New(socket io.ReadWriter) *Wire {
	return &Wire{socket: socket, hasLengths: SocketType != syscall.SOCK_DGRAM}
}

// Read returns an empty frame in the place of one that is malformed or too long. The error is io.EOF once the other end
// has gone.
func (w *Wire) Read(frame []byte) (int, error) {
	if !w.hasLengths {
		size, err := w.socket.Read(frame)
		if errors.Is(err, io.EOF) {
			return 0, nil // That is an empty datagram.
		}
		return size, err
	}
	if len(w.unread) == 0 {
		if err := w.readMessage(); err != nil {
			return 0, err
		}
	}
	var next []byte
	next, w.unread = cutFrame(w.unread)
	if len(next) > len(frame) {
		return 0, nil
	}
	return copy(frame, next), nil
}

func (w *Wire) readMessage() error {
	if w.message == nil {
		w.message = make([]byte, maxMessage)
	}
	size, err := w.socket.Read(w.message)
	if errors.Is(err, syscall.ECONNRESET) {
		return io.EOF // It had not read all that it was sent.
	}
	w.unread = w.message[:size]
	return err
}

// cutFrame returns nothing for a message that ends too soon.
func cutFrame(message []byte) (frame, rest []byte) {
	if len(message) < lengthSize {
		return nil, nil
	}
	size, rest := binary.BigEndian.Uint32(message), message[lengthSize:]
	if uint64(size) > uint64(len(rest)) {
		return nil, nil
	}
	return rest[:size], rest[size:]
}

// HasMore reports whether another frame has come with the last that was read.
func (w *Wire) HasMore() bool { return len(w.unread) > 0 }

// Write sends one frame. It waits while the wire is full.
func (w *Wire) Write(frame []byte) (int, error) {
	batch := w.NewBatch()
	copy(batch.Add(len(frame)), frame)
	return len(frame), batch.Flush()
}

func (w *Wire) send(message []byte) error {
	_, err := w.socket.Write(message)
	for retries := 0; errors.Is(err, syscall.ENOBUFS) && retries < maxWriteRetries; retries++ {
		time.Sleep(writeRetryDelay)
		_, err = w.socket.Write(message)
	}
	return err
}

// A Batch gathers frames into as few messages as it can. It is for one goroutine, and can be used again after Flush.
type Batch struct {
	wire    *Wire
	message []byte
	err     error
}

// NewBatch returns an empty one.
func (w *Wire) NewBatch() *Batch { return &Batch{wire: w} }

// Add returns room for a frame, which must be filled before the next call.
func (b *Batch) Add(size int) []byte {
	if len(b.message)+lengthSize+size > maxMessage || !b.wire.hasLengths {
		b.sendMessage()
	}
	if b.wire.hasLengths {
		b.message = binary.BigEndian.AppendUint32(b.message, uint32(size))
	}
	start := len(b.message)
	b.message = append(b.message, make([]byte, size)...)
	return b.message[start:]
}

func (b *Batch) sendMessage() {
	if len(b.message) > 0 && b.err == nil {
		b.err = b.wire.send(b.message)
	}
	b.message = b.message[:0]
}

// Flush sends what is left, and returns the first error since the last Flush.
func (b *Batch) Flush() error {
	b.sendMessage()
	err := b.err
	b.err = nil
	return err
}
