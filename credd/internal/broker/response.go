package broker

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strings"

	"quoll/credd/internal/scrub"
)

// decoders are the encodings in which a key can be found.
var decoders = map[string]func(io.Reader) (io.Reader, error){"gzip": gunzip, "x-gzip": gunzip, "deflate": inflate}

func gunzip(body io.Reader) (io.Reader, error) { return gzip.NewReader(body) }

// inflate takes the standard's zlib, and the bare stream that some servers send instead.
func inflate(body io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(body)
	if head, _ := buffered.Peek(2); len(head) == 2 && head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
		return zlib.NewReader(buffered)
	}
	return flate.NewReader(buffered), nil
}

// askForWhatCanBeScrubbed leaves in a request only the encodings that credd can see through.
func askForWhatCanBeScrubbed(r *http.Request) {
	encoding := "identity"
	// A part of a compressed body cannot be decoded, and its length is not the one that the guest will get.
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") && r.Header.Get("Range") == "" && r.Method != http.MethodHead {
		encoding = "gzip"
	}
	r.Header.Set("Accept-Encoding", encoding)
	r.Header.Del("Sec-WebSocket-Extensions")
	if r.Header.Get("Grpc-Accept-Encoding") != "" {
		r.Header.Set("Grpc-Accept-Encoding", "identity")
	}
}

// scrubResponse scrubs r as it is read. It refuses a body that it cannot read.
func scrubResponse(scrubber *scrub.Scrubber, r *http.Response) error {
	encoding := strings.ToLower(strings.Join(r.Header.Values("Content-Encoding"), ","))
	webSocket := strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
	r.Status = scrubber.Text(r.Status)
	scrubber.Header(r.Header)
	scrubber.Header(r.Trailer)
	source := io.Reader(r.Body)
	switch conn, switched := r.Body.(io.ReadWriteCloser); {
	case switched && webSocket:
		r.Body = upgraded{scrubber.WebSocket(conn), conn}
		return nil
	case switched:
		r.Body = upgraded{scrubber.Reader(conn), conn}
		return nil
	case encoding == "" || encoding == "identity":
	case r.ContentLength == 0 || r.Request.Method == http.MethodHead || r.StatusCode == http.StatusNotModified:
	case decoders[encoding] == nil:
		return errors.Join(errors.New("the answer came in an encoding that was not asked for, so it cannot be checked for the key"), r.Body.Close())
	default:
		source, r.ContentLength = &decoded{body: r.Body, open: decoders[encoding]}, -1
		for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Digest", "Content-Md5"} {
			r.Header.Del(name)
		}
	}
	r.Body = &body{scrubber.Reader(source), r.Body, func() { scrubber.Header(r.Trailer) }}
	return nil
}

// A body calls ended once its trailers have come.
type body struct {
	io.Reader
	io.Closer
	ended func()
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil {
		b.ended()
	}
	return n, err
}

// An upgraded is a connection that has left HTTP.
type upgraded struct {
	io.Reader
	io.WriteCloser
}

// CloseWrite passes on the guest's half close.
func (u upgraded) CloseWrite() error {
	if half, ok := u.WriteCloser.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// A decoded reads nothing until it is read, so a response's head never waits for its body.
type decoded struct {
	body  io.Reader
	open  func(io.Reader) (io.Reader, error)
	plain io.Reader
}

func (d *decoded) Read(p []byte) (int, error) {
	if d.plain == nil {
		plain, err := d.open(d.body)
		if err != nil {
			return 0, err
		}
		d.plain = plain
	}
	n, err := d.plain.Read(p)
	if errors.Is(err, io.EOF) {
		_, _ = io.Copy(io.Discard, d.body) // Or its trailers could come after they were scrubbed.
	}
	return n, err
}
