package sharefs

import (
	"bufio"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

// What a request costs a guest is mostly its switches between threads. So whoever waits for a reply
// reads the wire itself, and the runtime's poller never hears of it.

// A connection is the file wire to one fsd.
type connection struct {
	*link.Wire
	epoch  uint32
	device *device
	unread *bufio.Reader

	reading sync.Mutex
}

func newConnection(d *device) *connection {
	c := &connection{device: d, unread: bufio.NewReader(d)}
	c.Wire = link.NewWire(struct {
		io.Reader
		io.Writer
	}{c.unread, d}, filewire.MaxMessage)
	return c
}

// greet receives the Hello. With a mark, it first skips what earlier fsds have left.
func (c *connection) greet(m mark) (files.Hello, error) {
	for m != nil {
		if _, err := c.unread.Peek(1); err != nil {
			return files.Hello{}, err
		}
		if read, _ := c.unread.Peek(c.unread.Buffered()); m.begins(read) { // It is all there.
			break
		}
		c.unread.Reset(c.device)
	}
	hello, err := link.Receive(c.Wire, files.ReadRootHello)
	c.epoch = hello.Epoch()
	return hello, err
}

// lull is how long the wire must have been unused, before it is watched for notices.
const lull = 25 * time.Millisecond

// A watcher reads what comes while nobody waits for a reply.
type watcher struct {
	uses   atomic.Uint64
	parked atomic.Bool
	bell   int // an eventfd
}

// stir follows each use of the wire, which may have left a notice in a buffer that wakes nobody.
func (w *watcher) stir() {
	if w.uses.Add(1); w.parked.Swap(false) {
		_, _ = unix.Write(w.bell, []byte{0: 1, 7: 0}) // It cannot be full.
	}
}

// watch returns when read fails.
func (w *watcher) watch(c *connection, read func() bool) {
	for seen, open := w.uses.Load(), true; ; {
		for ; seen != w.uses.Load(); time.Sleep(lull) {
			seen = w.uses.Load()
		}
		c.reading.Lock()
		for open && (c.unread.Buffered() > 0 || c.device.ended.Load() || c.device.poll(unix.POLLIN, 0) != 0) {
			open = read()
		}
		if c.reading.Unlock(); !open {
			return
		}
		if w.parked.Store(true); seen == w.uses.Load() {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(c.device.fd), Events: unix.POLLIN}, {Fd: int32(w.bell), Events: unix.POLLIN}}, -1) // A signal does no harm.
		}
		w.parked.Store(false)
		_, _ = unix.Read(w.bell, make([]byte, 8)) // It may not have rung.
	}
}
