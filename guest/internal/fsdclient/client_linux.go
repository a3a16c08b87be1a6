package sharefs

import (
	"log"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// maxTries bounds how many of fsd's deaths one request outlasts, in case it is their cause.
const maxTries = 4

// A client is the file wire. While there is no fsd, calls wait for the next.
type client struct {
	follower *follower
	watcher
	held heldLocks

	mu      sync.Mutex
	up      *sync.Cond
	wire    *connection // nil while there is no fsd
	current uint32      // its epoch
	lastID  uint32
	pending map[uint32]chan<- files.Reply
}

func newClient(l *line, f *follower) *client {
	c := &client{follower: f, pending: map[uint32]chan<- files.Reply{}}
	c.up = sync.NewCond(&c.mu)
	var err error
	if c.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		log.Fatal(err)
	}
	go func() {
		for restarted := false; ; restarted = true {
			wire := l.connect()
			if c.setWire(nil, wire); restarted {
				c.follower.add(notice{what: files.What_everything})
			}
			c.watch(wire, func() bool { return c.receive(wire) })
		}
	}()
	return c
}

// receive delivers one message, or finds that the wire has closed. Its caller holds the wire's reading.
func (c *client) receive(wire *connection) bool {
	reply, err := wire.receive()
	if err != nil {
		wire.device.ended.Store(true)
		c.setWire(wire, nil)
		return false
	}
	notices, _ := reply.Notices()
	for i := range notices.Len() {
		n := notices.At(i)
		name, _ := n.Name()
		c.follower.add(notice{n.What(), n.Folder(), n.Node(), string(name), n.Mode()})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if caller := c.pending[reply.Id()]; caller != nil {
		caller <- reply
		delete(c.pending, reply.Id())
	}
	return true
}

// await reads until a reply has come, whoever reads it.
func (c *client) await(wire *connection, replies <-chan files.Reply) (files.Reply, bool) {
	wire.reading.Lock()
	defer c.stir()
	defer wire.reading.Unlock()
	for {
		select {
		case reply, ok := <-replies:
			return reply, ok
		default:
			c.receive(wire)
		}
	}
}

// setWire does nothing if the old wire has been replaced already.
func (c *client) setWire(old, wire *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wire != old {
		return
	}
	for _, caller := range c.pending {
		close(caller)
	}
	clear(c.pending)
	if c.wire, c.current = wire, 0; wire != nil {
		c.current = wire.epoch
	}
	c.up.Broadcast()
}

// epoch waits for an fsd.
func (c *client) epoch() uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.wire == nil {
		c.up.Wait()
	}
	return c.current
}

// send sends a request to the fsd of that epoch, and returns its wire if it may have arrived. The reply,
// if one is wanted, comes on the channel given, which is closed instead if that fsd dies.
func (c *client) send(epoch uint32, fill func(files.Request) error, reply chan<- files.Reply) (*connection, error) {
	var wire *connection
	err := build(func(r files.Request) error {
		if err := fill(r); err != nil { // It may make calls of its own.
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.lastID = max(c.lastID+1, 1); c.current == epoch {
			if wire = c.wire; reply != nil {
				c.pending[c.lastID] = reply
			}
		}
		r.SetId(c.lastID)
		r.SetEpoch(epoch)
		return nil
	}, func(message []byte) {
		if wire != nil {
			_ = wire.Write(message) // If the wire has gone, its reader finds out.
			c.stir()
		}
	})
	return wire, err
}

// call fails with EIO if fsd died with a request that cannot be repeated, and may or may not have been carried out.
func (c *client) call(may repeat, fill func(files.Request, uint32) error) (files.Reply, syscall.Errno) {
	for range maxTries {
		epoch, replies := c.epoch(), make(chan files.Reply, 1)
		sent, err := c.send(epoch, func(r files.Request) error { return fill(r, epoch) }, replies)
		if err != nil {
			break
		} else if sent == nil {
			continue
		}
		if reply, ok := c.await(sent, replies); ok {
			return reply, syscall.Errno(reply.Errno())
		} else if may == once {
			break
		}
	}
	return files.Reply{}, syscall.EIO
}

// An fsd that has died has forgotten its nodes, and closed its files.

func (c *client) forget(node, count uint64) {
	if node != 0 {
		_, _ = c.send(epochOf(node), func(r files.Request) error { r.SetNode(node); r.SetForget(count); return nil }, nil)
	}
}

func (c *client) close(handle uint64) {
	if handle != 0 {
		_, _ = c.send(epochOf(handle), func(r files.Request) error { r.SetHandle(handle); r.SetClose(); return nil }, nil)
	}
}
