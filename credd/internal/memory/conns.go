package memory

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"
)

// shedShare is the part of the connections that is closed at once: one in so many.
const shedShare = 8

// A Conn is a guest's connection, which the budget may close.
type Conn struct {
	net.Conn
	budget *Budget

	closed context.Context //nolint:containedctx // It is the connection's lifetime.
	cancel context.CancelFunc

	requests   atomic.Int64
	writing    atomic.Bool
	progressed atomic.Int64 // when it last moved a byte, in Unix nanoseconds
}

// Track has a connection's reads count against the budget, which may then close it.
func (b *Budget) Track(conn net.Conn) *Conn {
	c := &Conn{Conn: conn, budget: b}
	c.closed, c.cancel = context.WithCancel(context.Background())
	c.noteProgress()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.conns[c] = struct{}{}
	return c
}

func (c *Conn) noteProgress() { c.progressed.Store(time.Now().UnixNano()) }

// Closed ends when the connection is closed on this side.
func (c *Conn) Closed() context.Context { return c.closed }

// BeginRequest notes that a request has been read, until done is called.
func (c *Conn) BeginRequest() (done func()) {
	c.requests.Add(1)
	return func() { c.requests.Add(-1) }
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.noteProgress()
		c.budget.noteRead(guestReadCost)
	}
	if c.closed.Err() != nil { // It may have been closed to make room, so these bytes must not take any.
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) {
	c.writing.Store(true)
	defer c.writing.Store(false)
	defer c.noteProgress()
	return c.Conn.Write(p)
}

// Close also ends the connection's requests.
func (c *Conn) Close() error {
	c.cancel()
	c.budget.mu.Lock()
	delete(c.budget.conns, c)
	c.budget.mu.Unlock()
	return c.Conn.Close()
}

// A victim is a connection as it was when shedding began.
type victim struct {
	conn *Conn
	rank int
	age  int64 // lower goes first
}

// The order in which connections are closed.
const (
	withoutRequest = iota // idle, or in the middle of a hello or a head
	notReading
	inUse
)

func victimOf(c *Conn) victim {
	switch {
	case c.requests.Load() == 0:
		return victim{c, withoutRequest, c.progressed.Load()}
	case c.writing.Load():
		return victim{c, notReading, c.progressed.Load()}
	}
	// One that has long been quiet is waiting for its origin, and holds little.
	return victim{c, inUse, -c.progressed.Load()}
}

// shed closes some connections, and reports whether there were any.
func (b *Budget) shed() bool {
	var victims []victim
	b.mu.Lock()
	for c := range b.conns {
		victims = append(victims, victimOf(c))
	}
	b.mu.Unlock()
	if len(victims) == 0 {
		return false
	}
	slices.SortFunc(victims, func(a, b victim) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.age, b.age))
	})
	victims = victims[:(len(victims)+shedShare-1)/shedShare]
	for _, v := range victims {
		_ = v.conn.Close() // It is gone either way.
	}
	b.onShed(len(victims))
	time.Sleep(retryDelay)
	return true
}
