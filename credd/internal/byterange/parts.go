package byterange

import (
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"
)

const multipartType = "multipart/byteranges"

var errWrongPart = errors.New("the reply is not the part that was asked for, so it cannot be checked for keys")

// IsPartial reports whether a reply has only some of a body's bytes. One with some of a list's items is whole.
func IsPartial(r *http.Response) bool {
	value := r.Header.Get("Content-Range")
	if r.StatusCode == http.StatusPartialContent && value == "" {
		return true
	}
	if r.StatusCode/100 != 2 || !strings.HasPrefix(strings.ToLower(value), "bytes") {
		return false
	}
	e, size, err := parseContentRange(value)
	return r.StatusCode == http.StatusPartialContent || err != nil || e != extent{0, size}
}

// parseContentRange gives a size that the origin does not know as toTheEnd.
func parseContentRange(value string) (e extent, size int64, _ error) {
	// Some servers are careless with the unit.
	value = strings.TrimLeft(strings.TrimPrefix(strings.ToLower(value), "bytes"), " =")
	span, total, _ := strings.Cut(value, "/")
	from, to, _ := strings.Cut(span, "-")
	first, hasFirst := offset(from)
	last, hasLast := offset(to)
	size, hasSize := offset(total)
	if total == "*" {
		size, hasSize = toTheEnd, true
	}
	if !hasFirst || !hasLast || !hasSize || first > last || last >= size {
		return extent{}, 0, errWrongPart
	}
	return extent{first, last + 1}, size, nil
}

// Scrub wraps the bytes of one part.
type Scrub func(io.Reader) io.Reader

// Parts reads the ranges that an origin sent, in their order.
type Parts struct {
	margin int64
	scrub  Scrub
	multi  *multipart.Reader // nil if there is just one

	size                  int64 // of the whole body
	contentType, boundary string

	body io.Reader // the current part
	at   int64     // where that will next be read
	safe extent    // what of it has a margin, or the body's own edge, on both sides
}

// ReadParts starts on a partial reply.
func ReadParts(r *http.Response, margin int64, scrub Scrub) (*Parts, error) {
	p := &Parts{margin: margin, scrub: scrub}
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // A body may have any.
	if mediaType != multipartType || r.Header.Get("Content-Range") != "" {
		return p, p.begin(r.Header, r.Body)
	}
	p.boundary = parameters["boundary"]
	p.multi = multipart.NewReader(r.Body, p.boundary)
	return p, p.next()
}

// Whole makes one part of a whole reply of that size, which needs no more scrubbing.
func Whole(r *http.Response, size int64) *Parts {
	return &Parts{size: size, contentType: r.Header.Get("Content-Type"), body: r.Body, safe: extent{0, size}}
}

func (p *Parts) next() error {
	if p.multi == nil {
		return errWrongPart
	}
	part, err := p.multi.NextRawPart()
	if err != nil {
		return errWrongPart // Its text could quote a key.
	}
	return p.begin(http.Header(part.Header), part)
}

func (p *Parts) begin(header http.Header, body io.Reader) error {
	e, size, err := parseContentRange(header.Get("Content-Range"))
	if err != nil {
		return err
	}
	if p.body == nil {
		p.size, p.contentType = size, header.Get("Content-Type")
	}
	if size != p.size || header.Get("Content-Encoding") != "" && p.multi != nil {
		return errWrongPart
	}
	p.body = p.scrub(&exactReader{body, e.end - e.start})
	p.at = e.start
	p.safe = e
	if e.start > 0 {
		p.safe.start = addSaturating(e.start, p.margin)
	}
	if e.end < size {
		p.safe.end = e.end - p.margin
	}
	return nil
}

// readAt reads from an offset that is not before that of the last read.
func (p *Parts) readAt(buffer []byte, at int64) (int, error) {
	for at < p.safe.start || at >= p.safe.end {
		if err := p.next(); err != nil {
			return 0, err
		}
	}
	if _, err := io.CopyN(io.Discard, p.body, at-p.at); err != nil {
		return 0, err
	}
	n, err := p.body.Read(buffer[:min(int64(len(buffer)), p.safe.end-at)])
	p.at = at + int64(n)
	return n, err
}

// An exactReader yields so many bytes or fails. A part that ends early may end in the middle of a key.
type exactReader struct {
	source io.Reader
	left   int64
}

func (e *exactReader) Read(p []byte) (int, error) {
	if e.left == 0 {
		return 0, io.EOF
	}
	n, err := e.source.Read(p[:min(int64(len(p)), e.left)])
	e.left -= int64(n)
	if err == io.EOF && e.left > 0 {
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

// A cursor reads on from an offset of the whole body.
type cursor struct {
	parts *Parts
	at    int64
}

func (c *cursor) Read(p []byte) (int, error) {
	n, err := c.parts.readAt(p, c.at)
	c.at += int64(n)
	if n > 0 && errors.Is(err, io.EOF) { // Another part may follow.
		return n, nil
	}
	return n, err
}

func (p *Parts) section(e extent) io.Reader {
	return &exactReader{&cursor{p, e.start}, e.end - e.start}
}
