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
var errorLog = log.New(errorLogWriter{}, "", 0)

type errorLogWriter struct{}

func (errorLogWriter) Write(p []byte) (int, error) {
	logs.Stderr.Warn("an intercepted connection failed")
	return len(p), nil
}

// connectionKey finds a request's *connection in its context.
type connectionKey struct{}

// Serve returns when netd's wire closes.
func (b *Broker) Serve() error {
	server := &http.Server{
		ReadHeaderTimeout:            handshakeTimeout,
		MaxHeaderBytes:               maxHead,
		ErrorLog:                     errorLog,
		HTTP2:                        &http.HTTP2Config{MaxReadFrameSize: maxFrame},
		DisableGeneralOptionsHandler: true,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			accepted := conn.(*tls.Conn).NetConn().(acceptedConn) // The listener yields nothing else.
			return context.WithValue(ctx, connectionKey{}, accepted.connection)
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if c, ok := r.Context().Value(connectionKey{}).(*connection); ok {
				c.ServeHTTP(w, r)
			}
		}),
	}
	return server.Serve(listener{b})
}

// A listener yields the guest's connections, which netd passes on.
type listener struct{ *Broker }

// An acceptedConn lies under the TLS of a connection, and says which origin that is for.
type acceptedConn struct {
	*memory.Conn
	connection *connection
}

func (l listener) Close() error   { return l.netd.Close() }
func (l listener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: "netd"} }

func (l listener) Accept() (net.Conn, error) {
	for {
		stream, err := l.netd.Accept()
		if err != nil {
			return nil, err
		}
		origin, err := intercept.OriginCodec.Receive(link.NewWire(stream, interceptwire.MaxMessage))
		if err != nil || l.keys.Load().origins[origin.Address] == nil {
			_ = stream.Close() // netd then resets the guest's connection.
			continue
		}
		c := &connection{Broker: l.Broker, address: origin.Address, guest: l.budget.Track(stream)}
		// The server does not watch a connection whose request waits for a slot, or for its origin to take the body.
		stream.OnReset(func() { _ = c.guest.Close() }) // It is gone either way.
		return tls.Server(acceptedConn{c.guest, c}, c.tlsConfig()), nil
	}
}

// tlsConfig has a certificate for the origin that the guest connected to, whatever name it now asks for.
func (c *connection) tlsConfig() *tls.Config {
	host, _, _ := net.SplitHostPort(c.address) // It is one of the settings' origins.
	return &tls.Config{
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return c.authority.CertificateFor(host, hello)
		},
		NextProtos:             []string{"h2", "http/1.1", "http/1.0"},
		MinVersion:             tls.VersionTLS12,
		SessionTicketsDisabled: true,
	}
}
