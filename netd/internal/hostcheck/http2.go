package hostcheck

import (
	"encoding/binary"
	"io"

	"golang.org/x/net/http2/hpack"
)

const (
	// preface starts HTTP/2 without TLS.
	preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

	// A frame's header has three bytes of length, then the type, then the flags.
	frameHeaderSize, typeOffset, flagsOffset = 9, 3, 4

	// The types of frame, and their flags.
	headersFrame, continuationFrame = 1, 9
	endHeaders, padded, prioritized = 0x4, 0x8, 0x20
)

var errFrame = &Refusal{Reason: "its HTTP/2 cannot be read"}

// copyHTTP2 holds each block of headers back until it has been checked.
func (s stream) copyHTTP2() error {
	if start, err := s.in.Peek(len(preface)); err != nil || string(start) != preface {
		return errFrame
	}
	decoder := hpack.NewDecoder(4096, nil)
	decoder.SetAllowedMaxDynamicTableSize(maxHead)
	decoder.SetMaxStringLength(maxHead)
	err := s.copyN(uint64(len(preface)))
	for err == nil {
		err = s.copyFrame(decoder)
	}
	return ignoreEOF(err)
}

func (s stream) copyFrame(decoder *hpack.Decoder) error {
	s.in.awaitData()
	header, err := s.in.Peek(frameHeaderSize)
	if err != nil {
		return err
	}
	switch header[typeOffset] {
	case headersFrame:
		return s.copyHeaderBlock(decoder)
	case continuationFrame:
		return errFrame
	}
	return s.copyN(uint64(frameHeaderSize + frameLength(header)))
}

func frameLength(header []byte) int { return int(binary.BigEndian.Uint32(header) >> 8) }

func (s stream) copyHeaderBlock(decoder *hpack.Decoder) error {
	held, block, err := s.readBlock()
	if err != nil {
		return err
	}
	var hosts []string
	isRequest := false
	decoder.SetEmitFunc(func(f hpack.HeaderField) {
		if name := lowerASCII(f.Name); name == ":authority" || name == "host" {
			hosts = append(hosts, withoutPort(f.Value))
		}
		isRequest = isRequest || f.IsPseudo()
	})
	if _, err := decoder.Write(block); err != nil || decoder.Close() != nil {
		return errFrame
	}
	// A trailer need name no host.
	if reason := s.whyRefused("HTTP Host", hosts); reason != "" && (isRequest || hosts != nil) {
		return &Refusal{Reason: reason}
	}
	_, err = s.out.Write(held)
	return err
}

// readBlock returns the frames of one block as they came, and the block that they carry.
func (s stream) readBlock() (held, block []byte, _ error) {
	for want := byte(headersFrame); ; want = continuationFrame {
		header, err := s.in.Peek(frameHeaderSize)
		if err != nil {
			return nil, nil, err
		}
		if header[typeOffset] != want || len(held)+frameLength(header) > maxHead {
			return nil, nil, errFrame
		}
		frame := make([]byte, frameHeaderSize+frameLength(header))
		if _, err := io.ReadFull(s.in, frame); err != nil {
			return nil, nil, err
		}
		fragment, ok := blockFragment(frame)
		if !ok {
			return nil, nil, errFrame
		}
		held = append(held, frame...)
		block = append(block, fragment...)
		if frame[flagsOffset]&endHeaders != 0 {
			return held, block, nil
		}
	}
}

// blockFragment returns a frame's payload without its padding and priority.
func blockFragment(frame []byte) (_ []byte, ok bool) {
	const prioritySize = 5
	start, end := frameHeaderSize, len(frame)
	if frame[typeOffset] == headersFrame {
		if frame[flagsOffset]&padded != 0 && start < end {
			end -= int(frame[start])
			start++
		}
		if frame[flagsOffset]&prioritized != 0 {
			start += prioritySize
		}
	}
	if start > end {
		return nil, false
	}
	return frame[start:end], true
}
