package broker

import (
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"strings"
	"sync"
	"time"

	"quoll/schemas/control"
)

// flushDelay lets the head and the body of a short answer go together. Events, and whatever else has
// no length, are passed on at once in any case.
const flushDelay = time.Millisecond

// An origin is one HOST:PORT that is intercepted. It is a net.Addr.
type origin struct {
	*Broker
	address string
}

func (o *origin) Network() string { return "tcp" }
func (o *origin) String() string  { return o.address }

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	keys := o.keys.Load() // Once, so that a key is never used under other rules than its own.
	if refusal := o.admit(r, keys); refusal != nil {
		o.record(control.Event{Kind: control.EventDeny, Target: o.address, Method: r.Method, Path: r.URL.Path, Reason: refusal.Reason})
		if refusal.RetryAfter > 0 {
			w.Header().Set("Retry-After", fmt.Sprint(math.Ceil(refusal.RetryAfter.Seconds())))
		}
		http.Error(w, fmt.Sprintf("quoll: refused %s %s%s: %s", r.Method, o.address, r.URL.EscapedPath(), refusal.Reason), http.StatusForbidden)
		return
	}
	select {
	case o.turns <- struct{}{}:
		defer func() { <-o.turns }()
	case <-r.Context().Done():
		return
	}
	// After a switch to HTTP/2, which TLS has no need of, requests would pass unjudged.
	if upgrade := strings.ToLower(strings.Join(r.Header.Values("Upgrade"), ",")); strings.Contains(upgrade, "h2") || strings.Contains(upgrade, "http/") {
		r.Header.Del("Upgrade")
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is.
	w.Header()["Content-Type"] = nil                     // If the origin sends none, guess none.
	e := &exchange{origin: o, keys: keys}
	proxy := httputil.ReverseProxy{Rewrite: e.rewrite, Transport: e, ErrorHandler: e.fail, FlushInterval: flushDelay, ErrorLog: errorLog, BufferPool: buffers{}}
	proxy.ServeHTTP(w, r)
}

// An exchange is one request and its response.
type exchange struct {
	*origin
	keys *keys
	used []string // the names of the secrets that the request carries
}

func (e *exchange) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "https", e.address, r.In.URL.RawQuery
	r.Out.Trailer = r.In.Trailer // A copy would stay empty.
	askForWhatCanBeScrubbed(r.Out)
	e.used = e.keys.swap(e.address, r.Out.Header)
}

// RoundTrip follows no redirect. If the guest does, it starts again from its placeholder.
func (e *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	scrubber, transport := e.keys.scrubber, e.transport
	if r.Header.Get("Upgrade") != "" {
		transport = e.upgrades
	}
	early := &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
		scrubber.Header(http.Header(header))
		return nil
	}}
	response, err := transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), early)))
	event := control.Event{Kind: control.EventSecret, Target: e.address, Method: r.Method, Path: r.URL.Path}
	if err == nil {
		event.Status = uint16(response.StatusCode)
		err = scrubResponse(scrubber, response)
	}
	if err != nil {
		event.Reason, response = scrubber.Text(err.Error()), nil
	}
	for _, event.Secret = range e.used {
		e.record(event)
	}
	return response, err
}

func (e *exchange) fail(w http.ResponseWriter, _ *http.Request, err error) {
	text := fmt.Sprintf("quoll: %s: %s", e.address, e.keys.scrubber.Text(err.Error()))
	if errors.As(err, &x509.UnknownAuthorityError{}) {
		text += "\nhint: if this host has a CA of its own, give it to Quoll with --ca"
	}
	http.Error(w, text, http.StatusBadGateway)
}

type buffer [64 << 10]byte

var spareBuffers = sync.Pool{New: func() any { return new(buffer) }}

// buffers saves each exchange from making one.
type buffers struct{}

func (buffers) Get() []byte  { return spareBuffers.Get().(*buffer)[:] }
func (buffers) Put(b []byte) { spareBuffers.Put((*buffer)(b)) }
