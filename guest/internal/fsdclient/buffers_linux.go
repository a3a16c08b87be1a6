package fsdclient

import (
	"encoding/binary"
	"syscall"

	"capnproto.org/go/capnp/v3"

	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

// Fresh memory costs a guest a fault for each page, so the large messages go in buffers that are used again.

const (
	// A message's header is four bytes of zero, which mean one segment, and then that segment's length in words.
	headerSize   = 8
	lengthOffset = 4
	wordSize     = 8

	// largeReply is the size from which a reply can only be that to a read, or a long listing.
	largeReply = 64 << 10
)

// A pool is a few spare buffers. Unlike a sync.Pool, it outlasts a garbage collection.
type pool chan []byte

var (
	requestBuffers = make(pool, 4)
	replyBuffers   = make(pool, 4)
)

// take returns nil if there is no spare buffer.
func (p pool) take() []byte {
	select {
	case buffer := <-p:
		return buffer
	default:
		return nil
	}
}

func (p pool) put(buffer []byte) {
	select {
	case p <- buffer:
	default:
	}
}

func takeRequestBuffer() []byte {
	if buffer := requestBuffers.take(); buffer != nil {
		return buffer
	}
	return make([]byte, headerSize+filewire.MaxMessage)
}

// newRequest starts a request in buffer, after room for its header.
func newRequest(buffer []byte) (files.Request, error) {
	_, segment, err := capnp.NewMessage(capnp.SingleSegment(buffer[headerSize:headerSize]))
	if err != nil {
		return files.Request{}, err
	}
	return files.NewRootRequest(segment)
}

// frame writes the header of a request that newRequest began, and returns the part of buffer that is the message.
func frame(buffer []byte, request files.Request) ([]byte, error) {
	size := len(request.Segment().Data())
	if size > filewire.MaxMessage {
		return nil, syscall.E2BIG
	}
	binary.LittleEndian.PutUint32(buffer[lengthOffset:], uint32(size/wordSize))
	return buffer[:headerSize+size], nil
}

// receive reads one reply, into a spare buffer if it is large.
func (c *connection) receive() (files.Reply, error) {
	c.Scratch = nil
	if len(replyBuffers) > 0 && c.nextIsLarge() {
		c.Scratch = replyBuffers.take()
	}
	return link.Receive(c.Wire, files.ReadRootReply)
}

func (c *connection) nextIsLarge() bool {
	header, err := c.unread.Peek(headerSize) // If this fails, so does the read that follows.
	return err == nil && binary.LittleEndian.Uint32(header[lengthOffset:]) >= largeReply/wordSize
}

// takeData returns the data in the reply to a read, which must not be used afterwards. If there is much, it is copied
// into a buffer of the caller's, so that the reply's own can be used again.
func takeData(reply files.Reply, buffer []byte) []byte {
	data, _ := reply.Data() // fsd is trusted to send sound messages.
	if len(data) < largeReply {
		return data
	}
	size := copy(buffer, data)
	replyBuffers.put(reply.Segment().Data())
	return buffer[:size]
}
