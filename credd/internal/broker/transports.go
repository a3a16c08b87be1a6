package broker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"quoll/internal/ipc/interceptwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/intercept"
)

const (
	// idleTimeout is how long a connection to an origin is kept between requests, and maxIdle how many each transport keeps.
	// After sleep or a change of network they are dead, and HTTP/1.1 has no way to ask.
	idleTimeout, maxIdle = 20 * time.Second, 16

	// An HTTP/2 connection that has been silent for pingAfter is asked, and closed if it is still silent after pingTimeout.
	// A gRPC server hangs up on a client that asks more often than every five minutes.
	pingAfter, grpcPingAfter, pingTimeout = 10 * time.Second, 6 * time.Minute, 15 * time.Second

	// continueTimeout is how long a request with Expect waits for the origin's word before it sends its body.
	continueTimeout = time.Second

	// An origin may send a window ahead of the guest's reading on each HTTP/2 stream. A request gets
	// the wide one, which a fast download needs, if no more than maxWide are in progress.
	wideWindow, narrowWindow, maxWide = 1 << 20, 128 << 10, 6
)

// transports are the ways to the origins.
type transports struct {
	wide, narrow, grpc *http.Transport

	// upgrades speaks only HTTP/1.1, which alone has them.
	upgrades *http.Transport
}

type dialer func(ctx context.Context, network, address string) (net.Conn, error)

func newTransports(dial dialer, roots *x509.CertPool) *transports {
	newTransport := func(withHTTP2 bool, window int, pingAfter time.Duration) *http.Transport {
		return &http.Transport{
			DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			ForceAttemptHTTP2:  withHTTP2,
			HTTP2:              &http.HTTP2Config{MaxReceiveBufferPerStream: window, MaxReadFrameSize: maxFrame, SendPingTimeout: pingAfter, PingTimeout: pingTimeout},
			DisableCompression: true, MaxIdleConns: maxIdle, MaxIdleConnsPerHost: maxIdle, MaxResponseHeaderBytes: maxHead,
			TLSHandshakeTimeout: handshakeTimeout, IdleConnTimeout: idleTimeout, ExpectContinueTimeout: continueTimeout,
		}
	}
	return &transports{
		wide: newTransport(true, wideWindow, pingAfter), narrow: newTransport(true, narrowWindow, pingAfter),
		grpc: newTransport(true, narrowWindow, grpcPingAfter), upgrades: newTransport(false, 0, 0),
	}
}

// choose takes how many requests are in progress, this one included.
func (t *transports) choose(r *http.Request, active int64) *http.Transport {
	switch {
	case r.Header.Get("Upgrade") != "":
		return t.upgrades
	case strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc"):
		return t.grpc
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
	wire := link.NewWire(stream, interceptwire.MaxMessage)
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
