package scrub

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
)

// The bits of a WebSocket frame's first two bytes, from RFC 6455.
const (
	final, reserved, controlFrame, opcodeMask = 0x80, 0x70, 0x08, 0x0f
	masked, length16, length64                = 0x80, 126, 127
)

// maxFragment bounds what is kept of a message at once. A longer frame is passed on as several.
const maxFragment = 64 << 10

var errFrame = errors.New("a WebSocket frame is masked, malformed or of an extension, so it cannot be checked for the key")

// WebSocket returns the frames that a server sends, with each message scrubbed as a whole.
func (s *Scrubber) WebSocket(source io.Reader) io.Reader {
	frames := &frames{message: stream{Scrubber: s}, source: bufio.NewReader(source)}
	return &pump{more: func([]byte) ([]byte, error) { return frames.next() }}
}

type frames struct {
	message stream
	source  *bufio.Reader

	first byte   // of the frame being read, with no opcode once that has been passed on
	left  uint64 // of its payload
}

func (f *frames) next() ([]byte, error) {
	if f.left == 0 {
		if err := f.readHead(); err != nil {
			return nil, err
		}
	}
	payload := make([]byte, min(f.left, maxFragment))
	if _, err := io.ReadFull(f.source, payload); err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	f.left -= uint64(len(payload))
	first := f.first
	switch f.first &^= opcodeMask; {
	case first&controlFrame != 0: // It may come between a message's fragments.
		return frame(first, []byte(f.message.Text(string(payload)))), nil
	case first&final != 0 && f.left == 0:
		return frame(first, append(f.message.next(payload), f.message.end()...)), nil
	}
	return frame(first&^final, f.message.next(payload)), nil
}

func (f *frames) readHead() error {
	var head [2]byte
	_, err := io.ReadFull(f.source, head[:])
	switch f.first, f.left = head[0], uint64(head[1]); {
	case err != nil:
	case head[0]&reserved != 0 || head[1]&masked != 0 || head[0]&controlFrame != 0 && head[1] >= length16:
		err = errFrame
	case head[1] == length16:
		var length uint16
		err = binary.Read(f.source, binary.BigEndian, &length)
		f.left = uint64(length)
	case head[1] == length64:
		err = binary.Read(f.source, binary.BigEndian, &f.left)
	}
	return err
}

func frame(first byte, payload []byte) []byte {
	head := append(make([]byte, 0, 10+len(payload)), first)
	switch size := len(payload); {
	case size < length16:
		head = append(head, byte(size))
	case size < 1<<16:
		head = binary.BigEndian.AppendUint16(append(head, length16), uint16(size))
	default:
		head = binary.BigEndian.AppendUint64(append(head, length64), uint64(size))
	}
	return append(head, payload...)
}
