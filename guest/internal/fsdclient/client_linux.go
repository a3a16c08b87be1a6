// Package fsdclient is the guest's end of files.capnp. It sends requests to fsd, which it trusts, and outlasts fsd's
// restarts: while there is no fsd, calls wait for the next.
package fsdclient

import (
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// maxTries bounds how many of fsd's deaths one request outlasts, in case it is their cause.
const maxTries = 4

// A Fill fills in a request for the fsd of an epoch. It is called again if the request is repeated with another fsd,
// and may make calls of its own.
type Fill func(request files.Request, epoch uint32) error

// A Retry says whether a request may be made again if fsd died before it answered.
type Retry bool

// The values of a Retry.
const (
	NoRetry  Retry = false
	MayRetry Retry = true
)

// EpochOf returns the epoch of the fsd that handed out a node or a handle. It is zero for a share's root.
func EpochOf(id uint64) uint32 { return uint32(id >> 32) }

// A Client may be used by any number of goroutines.
type Client struct {
	// Notices receives the host's changes.
	Notices *NoticeQueue

	// Window is nil if bulk data goes on the wire.
	Window *Window

	idle idleReader
	news news

	mu        sync.Mutex
	connected *sync.Cond
	conn      *connection // nil while there is no fsd
	lastID    uint32
	pending   []*call
}

// A call is a request that is waited for. Once it has ended, its reply is valid unless fsd has died.
type call struct {
	id       uint32
	reply    files.Reply
	hasEnded atomic.Bool
}

// New returns a Client that reaches fsd through the non-blocking descriptors that open returns. If they are those of
// a serial port, it keeps the first. Otherwise it opens one for each fsd.
func New(open func() int, serial bool) (*Client, error) {
	wakeFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	c := &Client{Notices: newNoticeQueue()}
	c.idle.wakeFD = wakeFD
	c.news.advance(Dirs) // No Version is zero.
	c.connected = sync.NewCond(&c.mu)
	go c.run(&reconnector{open: open, serial: serial, helloTimeout: firstHelloTimeout})
	return c, nil
}

// run connects to each fsd in turn, and reads what it sends while no call is waiting. It never returns.
func (c *Client) run(r *reconnector) {
	for restarted := false; ; restarted = true {
		conn := r.connect()
		c.replaceConnection(nil, conn)
		if restarted {
			c.addNotice(Notice{What: files.What_everything})
		}
		c.idle.run(conn, func() bool { return c.receive(conn) })
	}
}

// receive delivers one message, and reports whether the connection is still open. Its caller holds conn.reading.
func (c *Client) receive(conn *connection) bool {
	reply, err := conn.receive()
	if err != nil {
		conn.device.ended.Store(true)
		c.replaceConnection(conn, nil)
		return false
	}
	if reply.Id() == 0 {
		notices, _ := reply.Notices() // fsd is trusted to send sound messages.
		for i := range notices.Len() {
			c.addNotice(decodeNotice(notices.At(i)))
		}
	}
	c.news.noteHeard()
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.pending, func(waiting *call) bool { return waiting.id == reply.Id() }); i >= 0 {
		c.pending[i].reply = reply
		c.pending[i].hasEnded.Store(true)
		c.pending = slices.Delete(c.pending, i, i+1)
	}
	return true
}

func (c *Client) addNotice(notice Notice) {
	c.news.noteNotice()
	c.Notices.add(notice)
}

// await reads until a call has ended, whichever goroutine reads its reply.
func (c *Client) await(conn *connection, waiting *call) {
	conn.reading.Lock()
	defer c.idle.noteUse()
	defer conn.reading.Unlock()
	for !waiting.hasEnded.Load() {
		c.receive(conn)
	}
}

// replaceConnection fails the calls that are waiting. It does nothing if old has been replaced already.
func (c *Client) replaceConnection(old, next *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != old {
		return
	}
	for _, waiting := range c.pending {
		waiting.hasEnded.Store(true)
	}
	c.pending = nil
	c.conn = next
	c.connected.Broadcast()
}

// Epoch waits until there is an fsd, and returns its epoch.
func (c *Client) Epoch() uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.conn == nil {
		c.connected.Wait()
	}
	return c.conn.epoch
}

// send sends a request to the fsd of an epoch, and returns its connection, or nil if that fsd has gone. With no call
// to wait for it, the request may be put off.
func (c *Client) send(epoch uint32, fill Fill, waiting *call) (*connection, error) {
	buffer, err := takeRequestBuffer()
	if err != nil {
		return nil, err
	}
	defer buffer.release()
	request := buffer.request
	if err := fill(request, epoch); err != nil {
		return nil, err
	}
	message, err := buffer.frame()
	if err != nil {
		return nil, err
	}
	conn, id := c.register(epoch, waiting)
	if conn == nil {
		return nil, nil
	}
	// These lie in the message, and do not change its length.
	request.SetId(id)
	request.SetEpoch(epoch)
	request.SetQuiet(waiting == nil)
	conn.put(message, waiting == nil)
	c.idle.noteUse()
	return conn, nil
}

// register returns the connection to the fsd of an epoch, or nil, and an ID for a request to it.
func (c *Client) register(epoch uint32, waiting *call) (*connection, uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil || c.conn.epoch != epoch {
		return nil, 0
	}
	c.lastID = max(c.lastID+1, 1) // Zero is for notices.
	if waiting != nil {
		waiting.id = c.lastID
		c.pending = append(c.pending, waiting)
	}
	return c.conn, c.lastID
}

// Call makes a request and returns the reply. It fails with EIO if fill fails, or if fsd died with a request that
// cannot be repeated, which then may or may not have been carried out.
func (c *Client) Call(retry Retry, fill Fill) (files.Reply, syscall.Errno) {
	return c.call(retry, fill, nil)
}

// A Waiter has work that can be done while fsd is waited for.
type Waiter interface{ UseWait() }

func (c *Client) call(retry Retry, fill Fill, waiter Waiter) (files.Reply, syscall.Errno) {
	for range maxTries {
		waiting := &call{}
		conn, err := c.send(c.Epoch(), fill, waiting)
		if err != nil {
			break
		}
		if conn == nil {
			continue // Nothing was sent.
		}
		c.news.calls.Add(1)
		if waiter != nil {
			waiter.UseWait()
		}
		c.await(conn, waiting)
		if waiting.reply.IsValid() {
			return waiting.reply, syscall.Errno(waiting.reply.Errno())
		}
		if retry == NoRetry {
			break
		}
	}
	return files.Reply{}, syscall.EIO
}

// Forget drops references to a node, and does not wait. It does nothing for node zero.
func (c *Client) Forget(node, count uint64) {
	c.sendAbout(node, func(r files.Request, _ uint32) error {
		r.SetNode(node)
		r.SetForget(count)
		return nil
	})
}

// Flush sends the requests that have been put off. Otherwise they go with the next, or within twice idleDelay.
func (c *Client) Flush() {
	c.mu.Lock()
	conn := c.conn
	c.mu.Unlock()
	if conn != nil {
		conn.flush()
	}
}

// CloseHandle closes an open file, and does not wait. It does nothing for handle zero.
func (c *Client) CloseHandle(handle uint64) {
	c.sendAbout(handle, func(r files.Request, _ uint32) error {
		r.SetHandle(handle)
		r.SetClose()
		return nil
	})
}

// sendAbout sends a request only to the fsd that handed out id. One that has died has let go of everything.
func (c *Client) sendAbout(id uint64, fill Fill) {
	if id != 0 {
		_, _ = c.send(EpochOf(id), fill, nil) // So small a request can always be built.
	}
}
