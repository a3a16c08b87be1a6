package broker

import (
	"context"
	"crypto/tls"
	"log"
	"net"
	"net/http"
	"time"

	"quoll/credd/internal/memory"
	"quoll/internal/ipc/interceptwire"
	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/schemas/intercept"
)

const (
	// handshakeTimeout bounds TLS handshakes, and the head of a guest's request. Nothing bounds the
	// wait for an answer: a model may think for a long time.
	handshakeTimeout = time.Minute

	// maxHead is the size of a request's head, and of a response's. The usual servers allow much less.
	maxHead = 256 << 10

	// maxFrame is the largest HTTP/2 frame that a peer may send. Its head alone makes us set that much aside.
	maxFrame = 32 << 10
)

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
		ReadHeaderTimeout: handshakeTimeout, MaxHeaderBytes: maxHead, ErrorLog: errorLog,
		HTTP2: &http.HTTP2Config{MaxReadFrameSize: maxFrame}, DisableGeneralOptionsHandler: true,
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
		named, _ := intercept.OriginCodec.Receive(link.NewWire(stream, interceptwire.MaxMessage))
		if l.keys.Load().origins[named.Address] == nil {
			_ = stream.Close()
			continue
		}
		o := &origin{Broker: l.Broker, address: named.Address, guest: l.budget.Track(stream)}
		// The server does not watch a connection whose request waits for a turn, or for its origin to take the body.
		stream.OnReset(func() { _ = o.guest.Close() }) // It is gone either way.
		// The certificate is for the origin that the guest connected to, whatever name it now claims.
		host, _, _ := net.SplitHostPort(o.address)
		return tls.Server(guestConn{o.guest, o}, &tls.Config{
			GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return l.authority.For(host, hello) },
			NextProtos:     []string{"h2", "http/1.1", "http/1.0"}, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true,
		}), nil
	}
}

// A guestConn's local address is the origin that it stands in for.
type guestConn struct {
	*memory.Conn
	origin *origin
}

func (c guestConn) LocalAddr() net.Addr { return c.origin }
