package coding

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"strings"
)

const (
	// An envelope starts with a byte of flags, and the length of its message in four.
	envelopeHead, compressedFlag = 5, 1

	// maxCompressedMessage is gRPC's own usual limit. Such a message is held until all of it has been checked.
	maxCompressedMessage = 4 << 20
)

var errMessage = errors.New(
	"a compressed gRPC message is over 4 MiB or in an unknown encoding, so it cannot be checked for keys")

// HasEnvelopes reports whether a body of that media type is messages in gRPC's framing, which gRPC-Web and Connect
// share.
func HasEnvelopes(mediaType string) bool {
	base, _, _ := strings.Cut(mediaType, "+")
	return base == "application/grpc" || base == "application/grpc-web" || base == "application/connect"
}

// Envelopes passes such a body on as it is, and ends it before a compressed message that holds a key.
// Its reader scrubs the other messages.
type Envelopes struct {
	source *bufio.Reader
	check  func(message []byte) error
	left   io.LimitedReader // of the current envelope
}

// Envelopes takes a Body whose Coding, which may be nil, is that of the compressed messages.
func (p *Pool) Envelopes(ctx context.Context, body Body) *Envelopes {
	check := func(message []byte) error {
		if body.Coding == nil {
			return errMessage
		}
		one := body
		one.Source = bytes.NewReader(message)
		one.Length = int64(len(message))
		found := false
		one.Masker.Found = func(key string) {
			if !found {
				found = true
				body.Cut(key)
			}
		}
		checked, err := p.Check(ctx, one)
		if err != nil {
			return err
		}
		defer checked.Close()
		if checked.Outcome == Masked {
			return ErrKey
		}
		_, err = io.Copy(io.Discard, checked)
		return err
	}
	return &Envelopes{source: bufio.NewReader(body.Source), check: check}
}

func (e *Envelopes) Read(p []byte) (int, error) {
	if e.left.N == 0 {
		if err := e.openNext(); err != nil {
			return 0, err
		}
	}
	return e.left.Read(p)
}

func (e *Envelopes) openNext() error {
	head, err := e.source.Peek(envelopeHead)
	if len(head) == 0 {
		return err
	}
	size := int64(len(head))
	whole := len(head) == envelopeHead // A body that ends inside an envelope is the client's to refuse.
	if whole {
		size += int64(binary.BigEndian.Uint32(head[1:]))
	}
	if !whole || head[0]&compressedFlag == 0 {
		e.left = io.LimitedReader{R: e.source, N: size}
		return nil
	}
	if size > maxCompressedMessage {
		return errMessage
	}
	envelope, err := io.ReadAll(io.LimitReader(e.source, size))
	if err != nil {
		return err
	}
	if err := e.check(envelope[envelopeHead:]); err != nil {
		return err
	}
	e.left = io.LimitedReader{R: bytes.NewReader(envelope), N: size}
	return nil
}

// BetweenMessages reports whether the last read ended a message, and the origin has sent nothing more.
func (e *Envelopes) BetweenMessages() bool { return e.left.N == 0 && e.source.Buffered() == 0 }
