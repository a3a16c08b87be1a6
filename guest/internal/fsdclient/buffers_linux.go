package fsdclient

import (
	"encoding/binary"
	"sync"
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

	// smallReply is room for a reply with two files' attributes.
	smallReply = 256

	// largeReply is the size from which a reply can only be that to a read, or a long listing.
	largeReply = 64 << 10
)

// A pool is a few spare buffers. Unlike a sync.Pool, it outlasts a garbage collection.
type pool[T any] struct {
	mu    sync.Mutex
	spare []*T
}

const maxSpareBuffers = 4

var (
	requestBuffers pool[requestBuffer]
	replyBuffers   pool[[]byte]
)

// take returns nil if there is no spare buffer.
func (p *pool[T]) take() *T {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.spare) == 0 {
		return nil
	}
	last := len(p.spare) - 1
	buffer := p.spare[last]
	p.spare = p.spare[:last]
	return buffer
}

func (p *pool[T]) put(buffer *T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.spare) < maxSpareBuffers {
		p.spare = append(p.spare, buffer)
	}
}

// A requestBuffer has an empty request, after room for its header.
type requestBuffer struct {
	bytes   []byte
	request files.Request

	// emptySize is that of the root's pointer and the request.
	emptySize int
}

func takeRequestBuffer() (*requestBuffer, error) {
	if b := requestBuffers.take(); b != nil {
		return b, nil
	}
	b := &requestBuffer{bytes: make([]byte, headerSize+filewire.MaxMessage)}
	return b, b.beginRequest()
}

func (b *requestBuffer) beginRequest() error {
	_, segment, err := capnp.NewMessage(capnp.SingleSegment(b.bytes[headerSize:headerSize]))
	if err != nil {
		return err
	}
	b.request, err = files.NewRootRequest(segment)
	b.emptySize = len(segment.Data())
	return err
}

// release follows the sending of the request. So the next is begun while fsd works, when that costs no time.
func (b *requestBuffer) release() {
	if used := b.request.Segment().Data(); len(used) == b.emptySize {
		clear(used[wordSize:])
	} else if b.beginRequest() != nil {
		return
	}
	requestBuffers.put(b)
}

// frame writes the request's header, and returns the whole message.
func (b *requestBuffer) frame() ([]byte, error) {
	size := len(b.request.Segment().Data())
	if size > filewire.MaxMessage {
		return nil, syscall.E2BIG
	}
	binary.LittleEndian.PutUint32(b.bytes[lengthOffset:], uint32(size/wordSize))
	return b.bytes[:headerSize+size], nil
}

// receive reads one reply, into a spare buffer if it is large.
func (c *connection) receive() (files.Reply, error) {
	c.Scratch = make([]byte, smallReply) // This too is done while fsd works.
	if c.nextIsLarge() {
		if spare := replyBuffers.take(); spare != nil {
			c.Scratch = *spare
		}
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
	replyBuffers.put(new(reply.Segment().Data()))
	return buffer[:size]
}
