package mux

import (
	"encoding/binary"
	"sync"

	"quoll/schemas/muxframe"

	"capnproto.org/go/capnp/v3"
)

// maxFrame is room for maxData and the rest of a muxframe.Frame, and headSize for what precedes a message of one segment.
const maxFrame, headSize = maxData + 64, 8

// A builder makes one frame at a time, always in the same memory.
type builder struct {
	sync.Mutex
	buffer []byte
}

// build's result is good until the next call.
func (b *builder) build(id uint32, fill func(muxframe.Frame) error) ([]byte, error) {
	if b.buffer == nil {
		b.buffer = make([]byte, headSize+maxFrame)
	}
	_, segment, err := capnp.NewMessage(capnp.SingleSegment(b.buffer[headSize:headSize]))
	if err != nil {
		return nil, err
	}
	frame, err := muxframe.NewRootFrame(segment)
	if err != nil {
		return nil, err
	}
	frame.SetStream(id)
	err = fill(frame)
	size := len(segment.Data())
	binary.LittleEndian.PutUint32(b.buffer[4:], uint32(size/8))
	return b.buffer[:headSize+size], err
}
