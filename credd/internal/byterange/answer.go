package byterange

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"strconv"
)

// ErrUnsatisfiable says that each of the guest's ranges lies beyond the body's end, though a margin did not.
var ErrUnsatisfiable = errors.New("the range is beyond the end")

// digests are the headers with a hash of the bytes that were sent. With a margin that ends in a key, one would tell its
// next byte.
var digests = []string{"Content-Md5", "Content-Digest", "X-Ms-Content-Crc64"}

// Answer changes a reply's head into that for the guest's own ranges, and returns its body.
// clean scrubs a field that comes from the origin's body.
func (r *Request) Answer(reply *http.Response, parts *Parts, clean func(string) string) (io.Reader, error) {
	if parts.size == toTheEnd && len(r.suffixes) > 0 {
		return nil, errWrongPart
	}
	wanted := r.within(parts.size)
	if len(wanted) == 0 {
		return nil, ErrUnsatisfiable
	}
	for _, name := range digests {
		reply.Header.Del(name)
	}
	reply.StatusCode = http.StatusPartialContent
	reply.Header.Del("Content-Range")
	contentType := clean(parts.contentType)

	var body io.Reader
	if len(wanted) > 1 {
		body, contentType, reply.ContentLength = parts.asMultipart(wanted, contentType, clean(parts.boundary))
	} else {
		only := wanted[0]
		if parts.multi == nil {
			only.end = min(only.end, parts.safe.end) // An origin may send less than was asked.
			if only.start < parts.safe.start || only.start >= only.end {
				return nil, errWrongPart
			}
		}
		body = parts.section(only)
		reply.ContentLength = only.end - only.start
		reply.Header.Set("Content-Range", parts.contentRange(only))
	}
	reply.Header.Del("Content-Type")
	if contentType != "" {
		reply.Header.Set("Content-Type", contentType)
	}
	reply.Header.Set("Content-Length", strconv.FormatInt(reply.ContentLength, 10))
	return body, nil
}

func (p *Parts) contentRange(e extent) string {
	if p.size == toTheEnd {
		return fmt.Sprintf("bytes %d-%d/*", e.start, e.end-1)
	}
	return fmt.Sprintf("bytes %d-%d/%d", e.start, e.end-1, p.size)
}

// asMultipart returns a body, its type and its length.
func (p *Parts) asMultipart(wanted []extent, contentType, boundary string) (io.Reader, string, int64) {
	var framing bytes.Buffer
	var readers []io.Reader
	var length int64
	takeFraming := func() {
		length += int64(framing.Len())
		readers = append(readers, bytes.NewReader(bytes.Clone(framing.Bytes())))
		framing.Reset()
	}
	writer := multipart.NewWriter(&framing)
	_ = writer.SetBoundary(boundary) // If the origin chose none, a random one stays.
	for _, e := range wanted {
		header := textproto.MIMEHeader{"Content-Range": {p.contentRange(e)}}
		if contentType != "" {
			header.Set("Content-Type", contentType)
		}
		_, _ = writer.CreatePart(header) // A buffer cannot fail.
		takeFraming()
		readers = append(readers, p.section(e))
		length += e.end - e.start
	}
	_ = writer.Close() // A buffer cannot fail.
	takeFraming()
	return io.MultiReader(readers...), multipartType + "; boundary=" + writer.Boundary(), length
}
