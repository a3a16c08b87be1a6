package sharefs

import (
	"log"
	"sync"
	"syscall"

	"quoll/guest/internal/port"
	"quoll/schemas/agent"
	"quoll/schemas/files"
	"quoll/schemas/link"
)

// maxTries bounds how many of fsd's deaths one request outlasts, in case it is their cause.
const maxTries = 4

// A client is the file wire. While there is no fsd, calls wait for the next.
type client struct {
	follower *follower

	mu      sync.Mutex
	up      *sync.Cond
	wire    *link.Wire // nil while there is no fsd
	current uint32     // its epoch
	lastID  uint32
	pending map[uint32]chan<- files.Reply
}

func newClient(f *follower) *client {
	c := &client{follower: f, pending: map[uint32]chan<- files.Reply{}}
	c.up = sync.NewCond(&c.mu)
	go func() {
		for restarted := false; ; restarted = true {
			log.Print("the file wire closed: ", c.receive(restarted))
		}
	}()
	return c
}

// receive delivers one fsd's replies.
func (c *client) receive(restarted bool) error {
	device, err := port.Open(agent.FilesPort)
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	wire := link.NewWire(device, files.MaxMessage)
	hello, err := link.Receive(wire, files.ReadRootHello)
	if err != nil {
		return err
	}
	c.setWire(wire, hello.Epoch())
	defer c.setWire(nil, 0)
	if restarted {
		c.follower.add(notice{what: files.What_everything})
	}
	for {
		reply, err := link.Receive(wire, files.ReadRootReply)
		if err != nil {
			return err
		}
		notices, _ := reply.Notices()
		for i := range notices.Len() {
			n := notices.At(i)
			name, _ := n.Name()
			c.follower.add(notice{n.What(), n.Folder(), n.Node(), string(name), n.Mode()})
		}
		c.mu.Lock()
		if caller := c.pending[reply.Id()]; caller != nil {
			caller <- reply
			delete(c.pending, reply.Id())
		}
		c.mu.Unlock()
	}
}

func (c *client) setWire(wire *link.Wire, epoch uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, caller := range c.pending {
		close(caller)
	}
	clear(c.pending)
	c.wire, c.current = wire, epoch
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

// send sends a request to the fsd of that epoch, and reports whether it may have arrived. The reply,
// if one is wanted, comes on the channel given, which is closed instead if that fsd dies.
func (c *client) send(epoch uint32, fill func(files.Request) error, reply chan<- files.Reply) (bool, error) {
	var wire *link.Wire
	message, err := link.Build(files.NewRootRequest, func(r files.Request) error {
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
		return nil
	})
	if err != nil || wire == nil {
		return false, err
	}
	_ = wire.Write(message) // If the wire has gone, its reader finds out.
	return true, nil
}

// call fails with EIO if fsd died with a request that cannot be repeated, and may or may not have been carried out.
func (c *client) call(may repeat, fill func(files.Request, uint32) error) (files.Reply, syscall.Errno) {
	for range maxTries {
		epoch, replies := c.epoch(), make(chan files.Reply, 1)
		sent, err := c.send(epoch, func(r files.Request) error { return fill(r, epoch) }, replies)
		if err != nil {
			break
		} else if !sent {
			continue
		}
		if reply, ok := <-replies; ok {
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
