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

var errFrame = errors.New(
	"a WebSocket frame is masked, malformed or of an extension, so it cannot be checked for the key")

// WebSocket returns the frames that a server sends, with each message scrubbed as a whole. A message of one frame stays
// one frame. In one of several, the bytes that are held back move to a later frame.
func (m Masker) WebSocket(source io.Reader) io.Reader {
	frames := &frameScrubber{message: m.NewStream(Bulk), source: bufio.NewReader(source)}
	return &funcReader{more: func([]byte) ([]byte, error) { return frames.next() }}
}

// A frameScrubber reads a server's frames a piece at a time.
type frameScrubber struct {
	message *Stream
	source  *bufio.Reader

	first byte   // of the frame being read, with no opcode once that has been passed on
	left  uint64 // of its payload
}

func (f *frameScrubber) next() ([]byte, error) {
	starts := f.left == 0
	if starts {
		if err := f.readHead(); err != nil {
			return nil, err
		}
	}
	first := f.first
	rest := uint64(f.message.held) + f.left // This is all that the message still has, if the frame is its last.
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

func (f *frameScrubber) readHead() error {
	var head [2]byte
	if _, err := io.ReadFull(f.source, head[:]); err != nil {
		return err
	}
	first, second := head[0], head[1]
	longControlFrame := first&controlFrame != 0 && second >= length16
	if first&reserved != 0 || second&masked != 0 || longControlFrame {
		return errFrame
	}
	length, err := f.readLength(second)
	if err != nil {
		return err
	}
	if length > math.MaxInt64 {
		return errFrame
	}
	f.first, f.left = first, length
	return nil
}

// readLength takes a frame's second byte, which is its length or says how many bytes that has.
func (f *frameScrubber) readLength(second byte) (uint64, error) {
	switch second {
	case length16:
		var length uint16
		err := binary.Read(f.source, binary.BigEndian, &length)
		return uint64(length), err
	case length64:
		var length uint64
		err := binary.Read(f.source, binary.BigEndian, &length)
		return length, err
	}
	return uint64(second), nil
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
