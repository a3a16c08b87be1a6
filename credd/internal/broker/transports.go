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
	// idleTimeout is how long a connection to an origin is kept between requests, and maxIdle how many each transport
	// keeps.
	// After sleep or a change of network they are dead, and HTTP/1.1 has no way to ask.
	idleTimeout, maxIdle = 20 * time.Second, 16

	// An HTTP/2 connection that has been silent for pingAfter is asked, and closed if it is still silent after
	// pingTimeout.
	// A gRPC server hangs up on a client that asks more often than every five minutes.
	pingAfter, grpcPingAfter, pingTimeout = 10 * time.Second, 6 * time.Minute, 15 * time.Second

	// continueTimeout is how long a request with Expect waits for the origin's word before it sends its body.
	continueTimeout = time.Second

	// An origin may send a window ahead of the guest's reading on each HTTP/2 stream. A request gets
	// the large one, which a fast download needs, if no more than maxFastExchanges are in progress.
	largeWindow, smallWindow, maxFastExchanges = 1 << 20, 128 << 10, 6
)

// transports are the pools of connections to the origins.
type transports struct {
	// fast has the large window, and crowded the small one.
	fast, crowded *http.Transport

	// grpc pings seldom.
	grpc *http.Transport

	// upgrades speaks only HTTP/1.1, which alone has them.
	upgrades *http.Transport
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func newTransports(dial dialFunc, roots *x509.CertPool) *transports {
	t := &transports{
		fast:     newTransport(dial, roots, largeWindow, pingAfter),
		crowded:  newTransport(dial, roots, smallWindow, pingAfter),
		grpc:     newTransport(dial, roots, smallWindow, grpcPingAfter),
		upgrades: newTransport(dial, roots, 0, 0),
	}
	t.upgrades.ForceAttemptHTTP2 = false
	return t
}

func newTransport(dial dialFunc, roots *x509.CertPool, window int, pingAfter time.Duration) *http.Transport {
	return &http.Transport{
		DialContext: dial,
		TLSClientConfig: &tls.Config{
			RootCAs:    roots,
			MinVersion: tls.VersionTLS12,
			// Only its certificate tells the origin from a netd that has been taken over.
			//guard:origin-certificate true
			InsecureSkipVerify: false,
		},
		ForceAttemptHTTP2: true,
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerStream: window,
			MaxReadFrameSize:          maxFrame,
			SendPingTimeout:           pingAfter,
			PingTimeout:               pingTimeout,
		},
		DisableCompression:     true,
		MaxIdleConns:           maxIdle,
		MaxIdleConnsPerHost:    maxIdle,
		MaxResponseHeaderBytes: maxHead,
		TLSHandshakeTimeout:    handshakeTimeout,
		IdleConnTimeout:        idleTimeout,
		ExpectContinueTimeout:  continueTimeout,
	}
}

// choose takes how many requests are in progress, this one included.
func (t *transports) choose(r *http.Request, active int64) *http.Transport {
	switch {
	case r.Header.Get("Upgrade") != "":
		return t.upgrades
	case strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc"):
		return t.grpc
	case active <= maxFastExchanges:
		return t.fast
	}
	return t.crowded
}

// dial has netd make the connection, since credd can make none.
func (b *Broker) dial(ctx context.Context, _, address string) (net.Conn, error) {
	stream, err := b.netd.Open()
	if err != nil {
		return nil, err
	}
	stopWatching := context.AfterFunc(ctx, func() { _ = stream.Close() }) // This ends the wait for netd's answer.
	defer stopWatching()
	if err := requestDial(link.NewWire(stream, interceptwire.MaxMessage), address); err != nil {
		_ = stream.Close() // It has failed already.
		return nil, fmt.Errorf("cannot connect: %w", err)
	}
	return stream, nil
}

func requestDial(wire *link.Wire, address string) error {
	if err := intercept.OriginCodec.Send(wire, intercept.Origin{Address: address}); err != nil {
		return err
	}
	dialed, err := intercept.DialedCodec.Receive(wire)
	if err != nil {
		return err
	}
	if dialed.Error != "" {
		return errors.New(dialed.Error)
	}
	return nil
}
