package broker

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"
)

// A mask is the byte strings that must not reach the guest. Each is overwritten with as many
// asterisks, so lengths stay true.
type mask [][]byte

func (m mask) apply(data []byte) {
	// Find all before overwriting any, since one may hold or overlap another.
	var found [][]byte
	for _, secret := range m {
		for rest := data; ; rest = rest[1:] {
			i := bytes.Index(rest, secret)
			if i < 0 {
				break
			}
			rest = rest[i:]
			found = append(found, rest[:len(secret)])
		}
	}
	for _, span := range found {
		for i := range span {
			span[i] = '*'
		}
	}
}

// undecided returns how many bytes at the end of data could be the start of a secret.
func (m mask) undecided(data []byte) int {
	longest := 0
	for _, secret := range m {
		for n := min(len(secret)-1, len(data)); n > longest; n-- {
			if bytes.HasSuffix(data, secret[:n]) {
				longest = n
			}
		}
	}
	return longest
}

func (m mask) text(text string) string {
	data := []byte(text)
	m.apply(data)
	return string(data)
}

func (m mask) header(header http.Header) {
	for name, values := range header {
		for i := range values {
			values[i] = m.text(values[i])
		}
		for _, secret := range m {
			if strings.Contains(strings.ToLower(name), strings.ToLower(string(secret))) {
				delete(header, name)
			}
		}
	}
}

// response masks r as it is read. It refuses a body that it cannot read.
func (m mask) response(r *http.Response) (err error) {
	m.header(r.Header)
	m.header(r.Trailer)
	if r.StatusCode == http.StatusSwitchingProtocols || r.ContentLength == 0 || r.Request.Method == http.MethodHead {
		return nil
	}
	body := &maskedBody{Closer: r.Body, source: r.Body, mask: m, response: r}
	switch strings.ToLower(strings.Join(r.Header.Values("Content-Encoding"), ",")) {
	case "", "identity":
	case "gzip", "x-gzip":
		body.source, err = gzip.NewReader(r.Body)
		r.ContentLength = -1
		r.Header.Del("Content-Encoding")
		r.Header.Del("Content-Length")
	default:
		err = errors.New("the answer came in an encoding that was not asked for, so it cannot be checked for the key")
	}
	if err != nil {
		return errors.Join(err, body.Close())
	}
	r.Body = body
	return nil
}

// A maskedBody holds back only bytes that could be the start of a secret.
type maskedBody struct {
	io.Closer
	source   io.Reader
	mask     mask
	response *http.Response

	raw    []byte // the undecided end of what has been read, as it came
	masked []byte // what has been read and not returned; it ends with raw, masked so far
	err    error
}

func (b *maskedBody) Read(p []byte) (int, error) {
	for len(b.masked) == len(b.raw) && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.source.Read(p)
		b.raw = append(b.raw, p[:n]...)
		held := b.masked
		b.masked = bytes.Clone(b.raw)
		b.mask.apply(b.masked)
		for i := range held {
			if held[i] == '*' {
				b.masked[i] = '*'
			}
		}
		b.raw = append(b.raw[:0], b.raw[len(b.raw)-b.mask.undecided(b.raw):]...)
		// Only a proper end lets those bytes go. After a cut they could be most of a secret.
		if errors.Is(b.err, io.EOF) {
			b.raw = nil
			b.mask.header(b.response.Trailer)
		}
	}
	n := copy(p, b.masked[:len(b.masked)-len(b.raw)])
	if b.masked = b.masked[n:]; len(b.masked) > len(b.raw) {
		return n, nil
	}
	return n, b.err
}
