package sharefs

import (
	"cmp"
	"encoding/binary"
	"syscall"

	"capnproto.org/go/capnp/v3"

	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

// Fresh memory costs a guest a fault for each page, so the large messages go in buffers that are used again.

// largeReply is the size from which a reply can only be that to a read, or a long list.
const largeReply = 64 << 10

// A pool is a few spare buffers. Unlike a sync.Pool it outlasts a collection.
type pool chan []byte

var forRequests, forReplies = make(pool, 4), make(pool, 4)

func (p pool) take() []byte {
	select {
	case buffer := <-p:
		return buffer
	default:
		return nil
	}
}

func (p pool) give(buffer []byte) {
	select {
	case p <- buffer:
	default:
	}
}

// build calls use with a request in the standard framing, which is good only until use returns.
func build(fill func(files.Request) error, use func([]byte)) error {
	const head = 8
	buffer := forRequests.take()
	if buffer == nil {
		buffer = make([]byte, head+filewire.MaxMessage)
	}
	defer forRequests.give(buffer)
	_, segment, err := capnp.NewMessage(capnp.SingleSegment(buffer[head:head]))
	if err != nil {
		return err
	}
	request, err := files.NewRootRequest(segment)
	if err == nil {
		err = fill(request)
	}
	if size := len(segment.Data()); err != nil || size > filewire.MaxMessage {
		return cmp.Or(err, error(syscall.E2BIG))
	}
	binary.LittleEndian.PutUint32(buffer[4:], uint32(len(segment.Data())/8))
	use(buffer[:head+len(segment.Data())])
	return nil
}

// receive reads a large reply into a spare buffer.
func (c *connection) receive() (files.Reply, error) {
	if c.Scratch = nil; len(forReplies) > 0 {
		if head, _ := c.unread.Peek(8); len(head) == 8 && binary.LittleEndian.Uint32(head[4:]) >= largeReply/8 { // If it fails, so does Receive.
			c.Scratch = forReplies.take()
		}
	}
	return link.Receive(c.Wire, files.ReadRootReply)
}
