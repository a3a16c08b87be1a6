// Package broker is a proxy between the guest and the origins that have a key or HTTP rules. It judges
// each request, swaps a placeholder for its key on the way out, and scrubs the key on the way back.
package broker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"quoll/credd/internal/authority"
	"quoll/schemas/control"
	"quoll/schemas/intercept"
	"quoll/schemas/link"
	"quoll/schemas/logs"
	"quoll/schemas/mux"
	"quoll/schemas/settings"
)

const (
	// handshakeTimeout bounds TLS handshakes, and the head of a guest's request. Nothing bounds the
	// wait for an answer: a model may think for a long time.
	handshakeTimeout = time.Minute

	// idleTimeout is how long a connection to an origin is kept between requests.
	idleTimeout = 90 * time.Second

	// maxExchanges bounds the requests and WebSockets in progress. Further ones wait.
	maxExchanges = 512

	// window is what an origin may send on one HTTP/2 stream ahead of the guest's reading, and maxHead
	// the size of a response's head. With maxExchanges, they bound credd's memory.
	window, maxHead = 1 << 20, 256 << 10
)

// A Broker serves one VM.
type Broker struct {
	netd      *mux.Session
	record    func(control.Event)
	authority authority.Authority
	roots     []byte // parsed once they are needed
	keys      atomic.Pointer[keys]
	turns     chan struct{}

	// upgrades speaks only HTTP/1.1, which alone has them.
	transport, upgrades *http.Transport
}

// New prepares a broker whose every connection goes through netd.
func New(config settings.Credd, netd *mux.Session, record func(control.Event)) (*Broker, error) {
	b := &Broker{netd: netd, record: record, roots: config.Roots, turns: make(chan struct{}, maxExchanges)}
	b.keys.Store(newKeys(nil, nil, nil))
	return b, b.Change(settings.CreddChange{Whole: config})
}

func (b *Broker) newTransport(roots *x509.CertPool, withHTTP2 bool) *http.Transport {
	return &http.Transport{
		DialContext: b.dial, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		ForceAttemptHTTP2: withHTTP2, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: window},
		DisableCompression: true, MaxIdleConnsPerHost: 16, MaxResponseHeaderBytes: maxHead,
		TLSHandshakeTimeout: handshakeTimeout, IdleConnTimeout: idleTimeout,
	}
}

// Change is in force from the next request on. One goroutine at a time may call it.
func (b *Broker) Change(change settings.CreddChange) error {
	config := change.Whole
	if b.transport == nil && len(config.Secrets)+len(config.Rules) > 0 {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(b.roots)
		b.transport, b.upgrades = b.newTransport(roots, true), b.newTransport(roots, false)
	}
	if len(config.CACertificate) > 0 {
		if err := b.authority.Add(config.CACertificate, config.CAKey); err != nil {
			return err
		}
	}
	changed, err := b.keys.Load().with(change)
	if err == nil {
		b.keys.Store(changed)
	}
	return err
}

// errorLog takes net/http's complaints. It drops their text, which can quote what an origin sent.
var errorLog = log.New(complaints{}, "", 0)

type complaints struct{}

func (complaints) Write(p []byte) (int, error) {
	logs.Stderr.Warn("an intercepted connection failed")
	return len(p), nil
}

type originKey struct{}

// Serve returns when netd's wire closes.
func (b *Broker) Serve() error {
	server := &http.Server{
		ReadHeaderTimeout: handshakeTimeout, ErrorLog: errorLog,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, originKey{}, c.LocalAddr())
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if o, ok := r.Context().Value(originKey{}).(*origin); ok {
				o.ServeHTTP(w, r)
			}
		}),
	}
	return server.Serve(listener{b})
}

// A listener yields the guest's connections.
type listener struct{ *Broker }

func (l listener) Close() error   { return l.netd.Close() }
func (l listener) Addr() net.Addr { return &origin{} }

func (l listener) Accept() (net.Conn, error) {
	for {
		stream, err := l.netd.Accept()
		if err != nil {
			return nil, err
		}
		named, _ := intercept.OriginCodec.Receive(link.NewWire(stream, intercept.MaxMessage))
		o := &origin{l.Broker, named.Address}
		if l.keys.Load().origins[o.address] == nil {
			_ = stream.Close()
			continue
		}
		// The certificate is for the origin that the guest connected to, whatever name it now claims.
		host, _, _ := net.SplitHostPort(o.address)
		return tls.Server(guestConn{stream, o}, &tls.Config{
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return l.authority.For(host) },
			NextProtos:     []string{"h2", "http/1.1"}, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true,
		}), nil
	}
}

// A guestConn's local address is the origin that it stands in for.
type guestConn struct {
	*mux.Stream
	origin *origin
}

func (c guestConn) LocalAddr() net.Addr { return c.origin }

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
