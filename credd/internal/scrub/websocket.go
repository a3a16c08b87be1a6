package scrub

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// The bits of a WebSocket frame's first two bytes, from RFC 6455.
const (
	final, reserved, controlFrame, opcodeMask = 0x80, 0x70, 0x08, 0x0f
	masked, length16, length64                = 0x80, 126, 127
)

// maxPiece is how much of a frame is read at once.
const maxPiece = 16 << 10

var errFrame = errors.New("a WebSocket frame is masked, malformed or of an extension, so it cannot be checked for the key")

// WebSocket returns the frames that a server sends, with each message scrubbed as a whole. A message of one frame stays one
// frame. In one of several, the bytes that are held back move to a later frame.
func (m Masker) WebSocket(source io.Reader) io.Reader {
	frames := &frames{message: m.NewStream(Bulk), source: bufio.NewReader(source)}
	return &pump{more: func([]byte) ([]byte, error) { return frames.next() }}
}

type frames struct {
	message *Stream
	source  *bufio.Reader

	first byte   // of the frame being read, with no opcode once that has been passed on
	left  uint64 // of its payload
}

func (f *frames) next() ([]byte, error) {
	starts := f.left == 0
	if starts {
		if err := f.readHead(); err != nil {
			return nil, err
		}
	}
	first, rest := f.first, uint64(f.message.held)+f.left
	payload := make([]byte, min(f.left, maxPiece))
	if _, err := io.ReadFull(f.source, payload); err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	f.left -= uint64(len(payload))
	f.first &^= opcodeMask
	switch {
	case first&controlFrame != 0: // It may come between a message's fragments.
		return frame(first, []byte(f.message.masker.Text(string(payload)))), nil
	case first&final == 0:
		return frame(first, f.message.Next(payload)), nil
	}
	var out []byte
	if starts {
		out = frameHead(first, rest)
	}
	if f.left > 0 {
		return append(out, f.message.Next(payload)...), nil
	}
	out = append(out, f.message.Last(payload)...)
	f.message = f.message.masker.NewStream(Bulk)
	return out, nil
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
	if f.left > math.MaxInt64 {
		return errFrame
	}
	return err
}

func frame(first byte, payload []byte) []byte {
	return append(frameHead(first, uint64(len(payload))), payload...)
}

func frameHead(first byte, size uint64) []byte {
	switch {
	case size < length16:
		return []byte{first, byte(size)}
	case size < 1<<16:
		return binary.BigEndian.AppendUint16([]byte{first, length16}, uint16(size))
	default:
		return binary.BigEndian.AppendUint64([]byte{first, length64}, size)
	}
}
