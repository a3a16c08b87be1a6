package sharefs

import (
	"log"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/port"
	"quoll/schemas/agent"
	"quoll/schemas/files"
	"quoll/schemas/link"
)

// A client is the file wire. If fsd is restarted, the calls in flight fail and later ones wait for it.
type client struct {
	mu      sync.Mutex
	up      *sync.Cond
	wire    *link.Wire // nil while there is no fsd
	lastID  uint32
	pending map[uint32]chan<- files.Reply
}

func newClient() *client {
	c := &client{pending: map[uint32]chan<- files.Reply{}}
	c.up = sync.NewCond(&c.mu)
	go func() {
		for {
			log.Print("the file wire closed: ", c.receive())
		}
	}()
	return c
}

// receive delivers one fsd's replies.
func (c *client) receive() error {
	device, err := port.Open(agent.FilesPort)
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	wire := link.NewWire(device, files.MaxMessage)
	if _, err := link.Receive(wire, files.ReadRootHello); err != nil {
		return err
	}
	c.setWire(wire)
	defer c.setWire(nil)
	for {
		reply, err := link.Receive(wire, files.ReadRootReply)
		if err != nil {
			return err
		}
		c.mu.Lock()
		if caller := c.pending[reply.Id()]; caller != nil {
			caller <- reply
			delete(c.pending, reply.Id())
		}
		c.mu.Unlock()
	}
}

func (c *client) setWire(wire *link.Wire) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, caller := range c.pending {
		close(caller)
	}
	clear(c.pending)
	c.wire = wire
	c.up.Broadcast()
}

// send sends a request about node. The reply, if one is wanted, comes on the channel given.
func (c *client) send(node uint64, fill func(files.Request) error, reply chan<- files.Reply) error {
	c.mu.Lock()
	for c.wire == nil {
		c.up.Wait()
	}
	c.lastID++
	wire, id := c.wire, c.lastID
	if reply != nil {
		c.pending[id] = reply
	}
	c.mu.Unlock()
	return link.Send(wire, files.NewRootRequest, func(r files.Request) error {
		r.SetId(id)
		r.SetNode(node)
		return fill(r)
	})
}

func (c *client) call(node uint64, fill func(files.Request) error) (files.Reply, fuse.Status) {
	replies := make(chan files.Reply, 1)
	if c.send(node, fill, replies) == nil {
		if reply, ok := <-replies; ok {
			return reply, fuse.Status(reply.Errno())
		}
	}
	return files.Reply{}, fuse.EIO
}
