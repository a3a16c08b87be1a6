// Package fsdclient is the guest's end of files.capnp. It sends requests to fsd, which it trusts, and outlasts fsd's
// restarts: while there is no fsd, calls wait for the next.
package fsdclient

import (
	"sync"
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
	pending   map[uint32]chan<- files.Reply
}

// New returns a Client that reaches fsd through the non-blocking descriptors that open returns. If they are those of
// a serial port, it keeps the first. Otherwise it opens one for each fsd.
func New(open func() int, serial bool) (*Client, error) {
	wakeFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	c := &Client{Notices: newNoticeQueue(), pending: map[uint32]chan<- files.Reply{}}
	c.idle.wakeFD = wakeFD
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
	notices, _ := reply.Notices() // fsd is trusted to send sound messages.
	for i := range notices.Len() {
		c.addNotice(decodeNotice(notices.At(i)))
	}
	c.news.noteHeard()
	c.mu.Lock()
	defer c.mu.Unlock()
	if caller := c.pending[reply.Id()]; caller != nil {
		caller <- reply
		delete(c.pending, reply.Id())
	}
	return true
}

func (c *Client) addNotice(notice Notice) {
	c.news.noteNotice()
	c.Notices.add(notice)
}

// await reads until a reply has come, whichever goroutine reads it. It reports false if fsd has died first.
func (c *Client) await(conn *connection, replies <-chan files.Reply) (files.Reply, bool) {
	conn.reading.Lock()
	defer c.idle.noteUse()
	defer conn.reading.Unlock()
	for {
		select {
		case reply, ok := <-replies:
			return reply, ok
		default:
			c.receive(conn)
		}
	}
}

// replaceConnection fails the calls that are waiting. It does nothing if old has been replaced already.
func (c *Client) replaceConnection(old, next *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != old {
		return
	}
	for _, caller := range c.pending {
		close(caller)
	}
	clear(c.pending)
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

// send sends a request to the fsd of an epoch, and returns its connection, or nil if that fsd has gone. If a channel
// is given, the reply comes on it, or it is closed when that fsd dies. With none, the request may be put off.
func (c *Client) send(epoch uint32, fill Fill, replies chan<- files.Reply) (*connection, error) {
	buffer := takeRequestBuffer()
	defer requestBuffers.put(buffer)
	request, err := newRequest(buffer)
	if err != nil {
		return nil, err
	}
	if err := fill(request, epoch); err != nil {
		return nil, err
	}
	message, err := frame(buffer, request)
	if err != nil {
		return nil, err
	}
	conn, id := c.register(epoch, replies)
	if conn == nil {
		return nil, nil
	}
	// These lie in the message, and do not change its length.
	request.SetId(id)
	request.SetEpoch(epoch)
	request.SetQuiet(replies == nil)
	conn.put(message, replies == nil)
	c.idle.noteUse()
	return conn, nil
}

// register returns the connection to the fsd of an epoch, or nil, and an ID for a request to it.
func (c *Client) register(epoch uint32, replies chan<- files.Reply) (*connection, uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil || c.conn.epoch != epoch {
		return nil, 0
	}
	c.lastID = max(c.lastID+1, 1) // Zero is for notices.
	if replies != nil {
		c.pending[c.lastID] = replies
	}
	return c.conn, c.lastID
}

// Call makes a request and returns the reply. It fails with EIO if fill fails, or if fsd died with a request that
// cannot be repeated, which then may or may not have been carried out.
func (c *Client) Call(retry Retry, fill Fill) (files.Reply, syscall.Errno) {
	for range maxTries {
		replies := make(chan files.Reply, 1)
		conn, err := c.send(c.Epoch(), fill, replies)
		if err != nil {
			break
		}
		if conn == nil {
			continue // Nothing was sent.
		}
		c.news.calls.Add(1)
		if reply, ok := c.await(conn, replies); ok {
			return reply, syscall.Errno(reply.Errno())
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
