package interceptwire

import (
	"bufio"
	"io"
	"net"
	"sync"

	"quoll/internal/ipc/mux"
)

// maxBatch bounds what waits to be written, beyond one frame.
const maxBatch = 256 << 10

// NewSession starts one end of the wire. TLS writes a record at a time, so those that come while the
// last is being sent go together. What has not been sent when the session closes is lost.
func NewSession(conn io.ReadWriteCloser, side mux.Side) *mux.Session {
	b := &batcher{Reader: bufio.NewReaderSize(conn, maxBatch), conn: conn}
	b.changed.L = &b.mu
	go b.send()
	return mux.New(b, side, MaxStreams)
}

// A batcher joins small writes. It never blocks a writer while less than maxBatch is waiting.
type batcher struct {
	io.Reader
	conn io.WriteCloser

	mu      sync.Mutex
	changed sync.Cond
	waiting []byte
	closed  bool
}

func (b *batcher) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.waiting) >= maxBatch && !b.closed {
		b.changed.Wait()
	}
	if b.closed {
		return 0, net.ErrClosed
	}
	b.waiting = append(b.waiting, p...)
	b.changed.Broadcast()
	return len(p), nil
}

func (b *batcher) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.changed.Broadcast()
	return b.conn.Close()
}

// send leaves a failure for the reader to find, which then knows whether the peer has merely gone.
func (b *batcher) send() {
	batch := b.take(nil)
	for batch != nil {
		_, _ = b.conn.Write(batch)
		batch = b.take(batch[:0])
	}
}

// take exchanges an empty buffer for what is waiting, and returns nil once the wire is closed.
func (b *batcher) take(empty []byte) (batch []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.waiting) == 0 && !b.closed {
		b.changed.Wait()
	}
	if b.closed {
		return nil
	}
	batch, b.waiting = b.waiting, empty
	b.changed.Broadcast()
	return batch
}
