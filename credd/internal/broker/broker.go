// Package broker is a proxy between the guest and the origins that have a key. It swaps a
// placeholder for its key on the way out, and masks the key on the way back.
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
)

// A Broker serves one VM.
type Broker struct {
	netd      *mux.Session
	authority *authority.Authority
	origins   map[string]*origin
}

// New prepares a broker whose every connection goes through netd.
func New(config settings.Credd, netd *mux.Session, record func(control.Event)) (_ *Broker, err error) {
	b := &Broker{netd: netd, origins: map[string]*origin{}}
	if len(config.Secrets) == 0 {
		return b, nil
	}
	if b.authority, err = authority.New(config.CACertificate, config.CAKey); err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(config.Roots)
	transport := &http.Transport{
		DialContext: b.dial, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		ForceAttemptHTTP2: true, DisableCompression: true, MaxIdleConnsPerHost: 16,
		TLSHandshakeTimeout: handshakeTimeout, IdleConnTimeout: idleTimeout,
	}
	for _, secret := range config.Secrets {
		for _, address := range secret.Origins {
			if b.origins[address] == nil {
				b.origins[address] = &origin{address: address, transport: transport, record: record}
			}
			b.origins[address].secrets = append(b.origins[address].secrets, secret)
		}
	}
	return b, nil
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
		o := l.origins[named.Address]
		if o == nil {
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
