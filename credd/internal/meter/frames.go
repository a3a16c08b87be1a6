package meter

import "encoding/binary"

// The opcodes of RFC 6455. Those from closeFrame up are for control.
const (
	textFrame   = 1
	binaryFrame = 2
	closeFrame  = 8
)

// A frameReader follows the frames in one direction, and holds nothing but a frame's head.
type frameReader struct {
	// onFrame is called at the end of each head. onData gets the payload of all but control frames, masked or not.
	onFrame func(opcode byte, size uint64) error
	onData  func(data []byte)

	head   []byte
	opcode byte
	left   uint64
}

func (f *frameReader) take(data []byte) error {
	for len(data) > 0 {
		if f.left > 0 {
			n := min(f.left, uint64(len(data)))
			if f.opcode < closeFrame {
				f.onData(data[:n])
			}
			f.left -= n
			data = data[n:]
			continue
		}
		f.head = append(f.head, data[0])
		data = data[1:]
		size, isWhole := payloadSize(f.head)
		if !isWhole {
			continue
		}
		f.opcode = f.head[0] & 0x0f
		f.left = size
		f.head = f.head[:0]
		if err := f.onFrame(f.opcode, size); err != nil {
			return err
		}
	}
	return nil
}

// payloadSize reports false until the head is whole.
func payloadSize(head []byte) (size uint64, isWhole bool) {
	const maskBit, maskSize, size16, size64 = 0x80, 4, 126, 127
	if len(head) < 2 {
		return 0, false
	}
	rest := len(head) - 2
	if head[1]&maskBit != 0 {
		rest -= maskSize
	}
	switch short := head[1] &^ maskBit; {
	case short == size16 && rest == 2:
		return uint64(binary.BigEndian.Uint16(head[2:])), true
	case short == size64 && rest == 8:
		return binary.BigEndian.Uint64(head[2:]), true
	default:
		return uint64(short), short < size16 && rest == 0
	}
}
