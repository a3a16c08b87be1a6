package claim

import (
	"encoding/binary"
	"io"

	"golang.org/x/net/http2/hpack"
)

// What starts HTTP/2 without TLS, and the little of its frames that leads to a request's authority.
const (
	preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

	frameHeading                    = 9
	headersFrame, continuationFrame = 1, 9
	endHeaders, padded, prioritized = 0x4, 0x8, 0x20
)

var errFrame = &Refusal{Reason: "its HTTP/2 cannot be read"}

// frames holds each block of headers back until it has been judged.
func (s stream) frames() error {
	if start, err := s.in.Peek(len(preface)); err != nil || string(start) != preface {
		return errFrame
	}
	decoder := hpack.NewDecoder(4096, nil)
	decoder.SetAllowedMaxDynamicTableSize(maxHead)
	decoder.SetMaxStringLength(maxHead)
	err := s.pass(uint64(len(preface)))
	for err == nil {
		var heading []byte
		s.in.idle()
		switch heading, err = s.in.Peek(frameHeading); {
		case err != nil:
		case heading[3] == headersFrame:
			err = s.headers(decoder)
		case heading[3] == continuationFrame:
			err = errFrame
		default:
			err = s.pass(uint64(frameHeading + frameLength(heading)))
		}
	}
	return unlessEnded(err)
}

func frameLength(heading []byte) int { return int(binary.BigEndian.Uint32(heading) >> 8) }

func (s stream) headers(decoder *hpack.Decoder) error {
	held, block, err := s.readBlock()
	if err != nil {
		return err
	}
	var claims []string
	request := false
	decoder.SetEmitFunc(func(f hpack.HeaderField) {
		if name := lowerASCII(f.Name); name == ":authority" || name == "host" {
			claims = append(claims, withoutPort(f.Value))
		}
		request = request || f.IsPseudo()
	})
	if _, err := decoder.Write(block); err != nil || decoder.Close() != nil {
		return errFrame
	}
	if reason := s.judge("HTTP Host", claims...); reason != "" && (request || claims != nil) { // A trailer need name none.
		return &Refusal{Reason: reason}
	}
	_, err = s.out.Write(held)
	return err
}

// readBlock returns the frames of one block as they came, and the block that they carry.
func (s stream) readBlock() (held, block []byte, _ error) {
	for want := byte(headersFrame); ; want = continuationFrame {
		heading, err := s.in.Peek(frameHeading)
		if err != nil {
			return nil, nil, err
		} else if heading[3] != want || len(held)+frameLength(heading) > maxHead {
			return nil, nil, errFrame
		}
		frame := make([]byte, frameHeading+frameLength(heading))
		if _, err := io.ReadFull(s.in, frame); err != nil {
			return nil, nil, err
		}
		flags, start, end := frame[4], frameHeading, len(frame)
		if want == headersFrame && flags&padded != 0 && start < end {
			start, end = start+1, end-int(frame[start])
		}
		if want == headersFrame && flags&prioritized != 0 {
			start += 5
		}
		if start > end {
			return nil, nil, errFrame
		}
		if held, block = append(held, frame...), append(block, frame[start:end]...); flags&endHeaders != 0 {
			return held, block, nil
		}
	}
}
