package mux

import (
	"encoding/binary"
	"sync"

	"capnproto.org/go/capnp/v3"

	"quoll/schemas/muxframe"
)

const (
	// maxFrame has room for maxData and the rest of a muxframe.Frame.
	maxFrame = maxData + 64

	// headerSize is the size of what precedes a message of one segment. Its second half is the segment's size in words.
	headerSize = 8
	wordSize   = 8
)

// A frameBody sets what a frame says.
type frameBody func(muxframe.Frame) error

func openFrame(frame muxframe.Frame) error {
	frame.SetOpen()
	return nil
}

func finishFrame(frame muxframe.Frame) error {
	frame.SetFinish()
	return nil
}

func closeFrame(frame muxframe.Frame) error {
	frame.SetClose()
	return nil
}

func dataFrame(data []byte) frameBody {
	return func(frame muxframe.Frame) error { return frame.SetData(data) }
}

func creditFrame(credit int) frameBody {
	return func(frame muxframe.Frame) error {
		frame.SetCredit(uint32(credit))
		return nil
	}
}

// A builder makes one frame at a time, always in the same memory.
type builder struct {
	sync.Mutex
	buffer []byte
}

// build returns a whole message, which is valid until the next call.
func (b *builder) build(id uint32, body frameBody) ([]byte, error) {
	if b.buffer == nil {
		b.buffer = make([]byte, headerSize+maxFrame)
	}
	_, segment, err := capnp.NewMessage(capnp.SingleSegment(b.buffer[headerSize:headerSize]))
	if err != nil {
		return nil, err
	}
	frame, err := muxframe.NewRootFrame(segment)
	if err != nil {
		return nil, err
	}
	frame.SetStream(id)
	if err := body(frame); err != nil {
		return nil, err
	}
	size := len(segment.Data())
	binary.LittleEndian.PutUint32(b.buffer[headerSize/2:], uint32(size/wordSize))
	return b.buffer[:headerSize+size], nil
}
