package broker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"quoll/schemas/intercept"
	"quoll/schemas/link"
)

const (
	// idleTimeout is how long a connection to an origin is kept between requests, and maxIdle how many each transport keeps.
	idleTimeout, maxIdle = 90 * time.Second, 16

	// continueTimeout is how long a request with Expect waits for the origin's word before it sends its body.
	continueTimeout = time.Second

	// An origin may send a window ahead of the guest's reading on each HTTP/2 stream. A request gets
	// the wide one, which a fast download needs, if no more than maxWide are in progress.
	wideWindow, narrowWindow, maxWide = 1 << 20, 128 << 10, 6
)

// transports are the ways to the origins.
type transports struct {
	wide, narrow *http.Transport

	// upgrades speaks only HTTP/1.1, which alone has them.
	upgrades *http.Transport
}

type dialer func(ctx context.Context, network, address string) (net.Conn, error)

func newTransports(dial dialer, roots *x509.CertPool) *transports {
	newTransport := func(withHTTP2 bool, window int) *http.Transport {
		return &http.Transport{
			DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			ForceAttemptHTTP2: withHTTP2, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: window, MaxReadFrameSize: maxFrame},
			DisableCompression: true, MaxIdleConns: maxIdle, MaxIdleConnsPerHost: maxIdle, MaxResponseHeaderBytes: maxHead,
			TLSHandshakeTimeout: handshakeTimeout, IdleConnTimeout: idleTimeout, ExpectContinueTimeout: continueTimeout,
		}
	}
	return &transports{wide: newTransport(true, wideWindow), narrow: newTransport(true, narrowWindow), upgrades: newTransport(false, 0)}
}

// choose takes how many requests are in progress, this one included.
func (t *transports) choose(r *http.Request, active int64) *http.Transport {
	switch {
	case r.Header.Get("Upgrade") != "":
		return t.upgrades
	case active <= maxWide:
		return t.wide
	}
	return t.narrow
}

func (b *Broker) dial(ctx context.Context, _, address string) (net.Conn, error) {
	stream, err := b.netd.Open()
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	wire := link.NewWire(stream, intercept.MaxMessage)
	var dialed intercept.Dialed
	if err = intercept.OriginCodec.Send(wire, intercept.Origin{Address: address}); err == nil {
		dialed, err = intercept.DialedCodec.Receive(wire)
	}
	if err == nil && dialed.Error != "" {
		err = errors.New(dialed.Error)
	}
	if err != nil {
		_ = stream.Close()
		return nil, fmt.Errorf("cannot connect: %w", err)
	}
	return stream, nil
}
