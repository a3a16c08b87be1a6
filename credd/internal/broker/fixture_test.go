package broker

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quoll/credd/internal/authority"
	"quoll/credd/internal/memory"
	"quoll/internal/audit"
	"quoll/internal/ipc/interceptwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/schemas/intercept"
	"quoll/schemas/settings"
)

const key, placeholder, api = "made-up-key/0123456789+abcdef", "quoll-placeholder-key", "https://api.test"

type ca struct {
	certificate, key []byte
	pool             *x509.CertPool
}

func newCA(t testing.TB) (c ca) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().AddDate(1, 0, 0), IsCA: true, BasicConstraintsValid: true}
	c.certificate, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	require.NoError(t, err)
	c.key, _ = x509.MarshalPKCS8PrivateKey(private)
	c.pool = x509.NewCertPool()
	c.pool.AppendCertsFromPEM(c.pem())
	return c
}

func (c ca) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.certificate})
}

// serving has a certificate for whatever name is asked for, but that for bad.test is another's.
func (c ca) serving(protocols ...string) *tls.Config {
	var issuer authority.Authority
	_ = issuer.Add(c.certificate, c.key)
	getCertificate := func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if hello.ServerName == "bad.test" {
			return issuer.CertificateFor("other.test", hello)
		}
		return issuer.CertificateFor(hello.ServerName, hello)
	}
	return &tls.Config{NextProtos: protocols, GetCertificate: getCertificate}
}

// A rig is a broker, with the test as its netd, its guest and all its origins. KEY is bound to
// api.test and bad.test, and OTHER to other.test.
type rig struct {
	testing.TB
	broker       *Broker
	netd         *mux.Session
	own, origins ca

	// live is what the broker is told that it holds.
	live atomic.Int64

	mu     sync.Mutex
	events []audit.Event
	ledger []audit.Usage

	// config is what the broker was started with.
	config settings.Credd
}

// connect starts a broker, and gives origin each connection that it makes. Over net.Pipe, a rig works with a fake
// clock.
func connect(
	t testing.TB, wire [2]io.ReadWriteCloser, origins ca, origin func(net.Conn), rules ...settings.Rule,
) *rig {
	r := &rig{TB: t, netd: interceptwire.NewSession(wire[0], mux.Odd), own: newCA(t), origins: origins}
	config := settings.Credd{
		CACertificate: r.own.certificate,
		CAKey:         r.own.key,
		Roots:         origins.pem(),
		Rules:         rules,
		Secrets: []settings.Secret{{
			Name:        "KEY",
			Placeholder: placeholder,
			Value:       key,
			Origins:     []string{"api.test:443", "bad.test:443"},
			Headers:     []string{"X-Named"},
		}, {
			Name:        "OTHER",
			Placeholder: "quoll-placeholder-other",
			Value:       "made-up-other",
			Origins:     []string{"other.test:443"},
		}},
	}
	r.config = config
	var err error
	r.broker, err = New(config, interceptwire.NewSession(wire[1], mux.Even), r.budget(), r.record, r.count)
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.netd.Close() })
	go func() { _ = r.broker.Serve() }()
	go func() {
		for stream, err := r.netd.Accept(); err == nil; stream, err = r.netd.Accept() {
			wire := link.NewWire(stream, interceptwire.MaxMessage)
			if _, err := intercept.OriginCodec.Receive(wire); err != nil {
				continue
			}
			if err := intercept.DialedCodec.Send(wire, intercept.Dialed{}); err == nil {
				go origin(stream)
			}
		}
	}()
	return r
}

func (r *rig) budget() *memory.Budget { return memory.New(r.live.Load, func() {}, func(int) {}) }

func pipe() [2]io.ReadWriteCloser {
	a, b := net.Pipe()
	return [2]io.ReadWriteCloser{a, b}
}

// A oneConnListener is a listener with one connection.
type oneConnListener chan net.Conn

func (o oneConnListener) Close() error   { return nil }
func (o oneConnListener) Addr() net.Addr { return &net.TCPAddr{} }

func (o oneConnListener) Accept() (net.Conn, error) {
	if len(o) == 0 {
		return nil, net.ErrClosed
	}
	return <-o, nil
}

// The protocols, by their names in TLS.
const http1, http2 = "http/1.1", "h2"

func newRig(t testing.TB, protocol string, serve http.HandlerFunc, rules ...settings.Rule) *rig {
	origins := newCA(t)
	config := origins.serving(protocol, http1)
	return connect(t, pipe(), origins, func(conn net.Conn) {
		one := make(oneConnListener, 1)
		one <- tls.Server(conn, config)
		server := &http.Server{Handler: serve, DisableGeneralOptionsHandler: true, ErrorLog: log.New(io.Discard, "", 0)}
		_ = server.Serve(one)
	}, rules...)
}

// inEveryPairing runs a test for each protocol of the guest's with each of the origin's.
func inEveryPairing(t *testing.T, test func(t *testing.T, guest, origin string)) {
	for _, guest := range []string{http1, http2} {
		for _, origin := range []string{http1, http2} {
			t.Run(fmt.Sprintf("%.4s to %.4s", guest, origin), func(t *testing.T) { test(t, guest, origin) })
		}
	}
}

// dial is a connection of the guest's, before TLS.
func (r *rig) dial(_ context.Context, _, address string) (net.Conn, error) {
	stream, err := r.netd.Open()
	if err != nil {
		return nil, err
	}
	wire := link.NewWire(stream, interceptwire.MaxMessage)
	return stream, intercept.OriginCodec.Send(wire, intercept.Origin{Address: address})
}

func (r *rig) client(protocol string) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext:        r.dial,
		TLSClientConfig:    &tls.Config{RootCAs: r.own.pool},
		ForceAttemptHTTP2:  protocol == http2,
		DisableCompression: true,
	}}
}

// request has the placeholder as its bearer.
func (r *rig) request(method, url string, body io.Reader) *http.Request {
	request, err := http.NewRequestWithContext(r.Context(), method, url, body)
	require.NoError(r, err)
	request.Header.Set("Authorization", "Bearer "+placeholder)
	return request
}

// do returns the status, and then all else that the guest gets.
func (r *rig) do(client *http.Client, request *http.Request) string {
	response, err := client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body), response.Header, response.Trailer, err)
}

func (r *rig) record(event audit.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
}

func (r *rig) count(entries []audit.Usage) (int64, error) {
	r.mu.Lock()
	r.ledger = append(r.ledger, entries...)
	r.mu.Unlock()
	return r.counted().Spent(), nil
}

func (r *rig) counted() (sum audit.Counts) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range r.ledger {
		sum = sum.Plus(entry.Counts)
	}
	return sum
}

func (r *rig) journal() []audit.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

func flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}
