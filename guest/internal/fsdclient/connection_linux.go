package fsdclient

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

// What a request costs a guest is mostly its switches between threads. So whoever waits for a reply reads the
// connection itself, and the runtime's poller never hears of it.

// A connection is the wire to one fsd.
type connection struct {
	*link.Wire
	epoch  uint32
	device *device
	unread *bufio.Reader

	// reading is held by whoever reads.
	reading sync.Mutex

	// queued has the requests that have been put off. writing guards it, and keeps the requests in order.
	writing sync.Mutex
	queued  []byte
}

// maxQueued bounds what is put off, and what is copied to go along with that.
const maxQueued = 16 << 10

// put sends a request after those that were put off, or if it may wait, puts it off too. If the connection has gone,
// its reader finds out.
func (c *connection) put(message []byte, mayWait bool) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if !mayWait && (len(c.queued) == 0 || len(message) > maxQueued) {
		c.writeQueued()
		_ = c.Write(message)
		return
	}
	c.queued = append(c.queued, message...)
	if !mayWait || len(c.queued) > maxQueued {
		c.writeQueued()
	}
}

func (c *connection) flush() {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.writeQueued()
}

func (c *connection) writeQueued() {
	if len(c.queued) > 0 {
		_ = c.WriteAll(c.queued) // If the connection has gone, its reader finds out.
		c.queued = c.queued[:0]
	}
}

func newConnection(d *device) *connection {
	unread := bufio.NewReader(d)
	stream := struct {
		io.Reader
		io.Writer
	}{unread, d}
	return &connection{Wire: link.NewWire(stream, filewire.MaxMessage), device: d, unread: unread}
}

// receiveHello sets the connection's epoch. With a mark, it first skips what earlier fsds have left.
func (c *connection) receiveHello(mark helloMark) (files.Hello, error) {
	if mark != 0 {
		if err := c.skipTo(mark); err != nil {
			return files.Hello{}, err
		}
	}
	hello, err := link.Receive(c.Wire, files.ReadRootHello)
	c.epoch = hello.Epoch()
	return hello, err
}

func (c *connection) skipTo(mark helloMark) error {
	for {
		if _, err := c.unread.Peek(1); err != nil {
			return err
		}
		read, _ := c.unread.Peek(c.unread.Buffered()) // It cannot fail for what is buffered.
		if mark.begins(read) {
			return nil
		}
		c.unread.Reset(c.device)
	}
}

// isReadable reports whether a read would not have to wait for fsd to send anything.
func (c *connection) isReadable() bool {
	return c.unread.Buffered() > 0 || c.device.ended.Load() || c.device.poll(unix.POLLIN, 0) != 0
}

// idleDelay is how long a connection must have been unused before it is watched for notices.
const idleDelay = 25 * time.Millisecond

// An idleReader reads what comes while nobody waits for a reply.
type idleReader struct {
	uses   atomic.Uint64
	parked atomic.Bool
	wakeFD int // an eventfd
}

// noteUse must follow each use of the connection, which may have left a notice in a buffer, where it wakes nobody.
func (r *idleReader) noteUse() {
	r.uses.Add(1)
	if r.parked.Swap(false) {
		one := [8]byte{0: 1}
		_, _ = unix.Write(r.wakeFD, one[:]) // The counter cannot be full.
	}
}

// run calls read whenever the connection is idle and has something to read. It returns when read reports false.
func (r *idleReader) run(c *connection, read func() bool) {
	seen := r.uses.Load()
	for {
		for seen != r.uses.Load() {
			seen = r.uses.Load()
			time.Sleep(idleDelay)
			c.flush()
		}
		c.flush()
		if !c.drain(read) {
			return
		}
		r.park(c, seen)
	}
}

// drain calls read while there is something to read, and reports whether the connection is still open.
func (c *connection) drain(read func() bool) bool {
	c.reading.Lock()
	defer c.reading.Unlock()
	for c.isReadable() {
		if !read() {
			return false
		}
	}
	return true
}

// park waits until fsd sends something, or the count of uses is no longer the one that was seen.
func (r *idleReader) park(c *connection, seen uint64) {
	r.parked.Store(true)
	if seen == r.uses.Load() {
		watched := []unix.PollFd{
			{Fd: int32(c.device.fd), Events: unix.POLLIN},
			{Fd: int32(r.wakeFD), Events: unix.POLLIN},
		}
		_, _ = unix.Poll(watched, -1) // An interruption only makes the caller look again.
	}
	r.parked.Store(false)
	var count [8]byte
	_, _ = unix.Read(r.wakeFD, count[:]) // It fails if nobody has written it.
}
