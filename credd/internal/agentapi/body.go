package agentapi

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"slices"
	"strconv"

	"quoll/credd/internal/rules"
)

const (
	// maxBody is the most that any provider takes.
	maxBody = 512 << 20

	// decodeStep is how much is decoded at a time, which bounds the buffers.
	decodeStep = 2 << 10
)

// A checkedBody passes on a request's body as it is, while it checks it. The last byte waits until the body
// has ended and passed, so the origin never has all of a request that is refused.
type checkedBody struct {
	source io.ReadCloser
	size   int64

	shortener shortener
	shortened pendingInput
	decoder   *jsontext.Decoder
	fields    fieldChecker

	// held is the latest byte. err is how the body has ended.
	held []byte
	err  error
}

func newCheckedBody(source io.ReadCloser, p *provider) *checkedBody {
	b := &checkedBody{source: source, fields: fieldChecker{provider: p}}
	// JavaScript writes half of a surrogate pair when it has cut a text there. The shortener checks UTF-8.
	b.decoder = jsontext.NewDecoder(&b.shortened, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return b
}

var errNeedMore = errors.New("more of the body is needed")

// A pendingInput never ends. A decoder that gets errNeedMore from it can be called again.
type pendingInput struct{ buffer bytes.Buffer }

func (p *pendingInput) Read(into []byte) (int, error) {
	if p.buffer.Len() == 0 {
		return 0, errNeedMore
	}
	return p.buffer.Read(into)
}

func (b *checkedBody) Close() error { return b.source.Close() }

func (b *checkedBody) Read(p []byte) (int, error) {
	if errors.Is(b.err, io.EOF) && len(b.held) > 0 {
		n := copy(p, b.held)
		b.held = b.held[n:]
		return n, nil
	}
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.source.Read(p)
	refusal := b.check(p[:n])
	if refusal == nil && errors.Is(err, io.EOF) && !b.fields.isComplete {
		refusal = refuseSyntax()
	}
	if refusal != nil {
		b.err = refusal
		return 0, refusal
	}
	b.err = err
	return b.delay(p[:n]), nil
}

// delay puts the held byte before the data, and holds its last. It returns how much of data is to be passed on.
func (b *checkedBody) delay(data []byte) int {
	if len(data) == 0 {
		return 0
	}
	last := data[len(data)-1]
	shifted := copy(data[len(b.held):], data[:len(data)-1])
	n := len(b.held) + shifted
	copy(data, b.held)
	b.held = append(b.held[:0], last)
	return n
}

func (b *checkedBody) check(data []byte) *rules.Refusal {
	b.size += int64(len(data))
	if b.size > maxBody {
		return refuse("its body is over " + strconv.Itoa(maxBody>>20) + " MiB; send less at a time")
	}
	for piece := range slices.Chunk(data, decodeStep) {
		if !b.shortener.shorten(&b.shortened.buffer, piece) {
			return refuseSyntax()
		}
		if refusal := b.checkTokens(); refusal != nil {
			return refusal
		}
	}
	return nil
}

// checkTokens takes all that the shortener has written.
func (b *checkedBody) checkTokens() *rules.Refusal {
	for !b.fields.isComplete {
		token, err := b.decoder.ReadToken()
		if errors.Is(err, errNeedMore) {
			return nil
		}
		if err != nil {
			return refuseSyntax()
		}
		if refusal := b.fields.check(token); refusal != nil {
			return refusal
		}
	}
	rest := slices.Concat(b.decoder.UnreadBuffer(), b.shortened.buffer.Bytes())
	if len(bytes.Trim(rest, " \t\r\n")) > 0 {
		return refuseSyntax()
	}
	return nil
}

func refuseSyntax() *rules.Refusal { return refuse("its body must be one JSON object, in UTF-8") }
