package broker

import (
	"errors"
	"io"
	"maps"
	"net/http"
)

// An originBody is as the origin sent it. It keeps the trailers for the finalBody.
type originBody struct {
	io.ReadCloser
	exchange *exchange
	sent     *http.Response
}

func (b *originBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.exchange.progressed.Store(true)
	if err == io.EOF {
		trailer := b.sent.Trailer.Clone()
		b.exchange.masker.Header(trailer)
		b.exchange.trailer.Store(&trailer)
	}
	return n, err
}

// A finalBody fills in the trailers at its end, which may be long after the origin's.
type finalBody struct {
	io.ReadCloser
	exchange *exchange
	trailer  http.Header
}

func (b *finalBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if sent := b.exchange.trailer.Load(); err == io.EOF && sent != nil {
		maps.Copy(b.trailer, *sent)
	}
	return n, err
}

// replaceBody has the response read from body, and still close its old one.
func replaceBody(response *http.Response, body io.Reader) {
	response.Body = readCloser{body, response.Body}
}

type readCloser struct {
	io.Reader
	io.Closer
}

type closers [2]io.Closer

func (c closers) Close() error { return errors.Join(c[0].Close(), c[1].Close()) }

// An upgradedConn is a connection that has left HTTP.
type upgradedConn struct {
	io.Reader
	io.WriteCloser
}

// CloseWrite passes on the guest's half close.
func (u upgradedConn) CloseWrite() error {
	if half, ok := u.WriteCloser.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
