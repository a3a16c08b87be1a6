package broker

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"strings"
	"sync"
	"sync/atomic"

	"quoll/credd/internal/meter"
	"quoll/credd/internal/rules"
	"quoll/credd/internal/scrub"
	"quoll/credd/internal/sigv4"
	"quoll/internal/audit"
	"quoll/internal/hint"
	"quoll/schemas/settings"
)

// forwardingFields are taken out by the library, as for a proxy that the origin trusts.
var forwardingFields = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

// An exchange is one request of the guest's, and its response.
type exchange struct {
	*connection
	keys   *keys // as they were at its start, so that a key is never used under other rules than its own
	masker scrub.Masker
	event  audit.Event // what its lines in the journal have in common
	margin int64       // by which a range is widened
	active int64       // how many were in progress when it began

	secrets   []settings.Secret // those that are bound to the origin
	signature *sigv4.Request    // nil unless the request is to be signed

	// For a model request, one of these is set.
	charge        *meter.Charge
	isModelSocket bool

	progressed atomic.Bool                   // the origin has sent something since lifetime last looked
	refusal    atomic.Pointer[rules.Refusal] // of its body
	trailer    atomic.Pointer[http.Header]   // of the response, scrubbed

	mu       sync.Mutex
	reported map[audit.Event]bool
}

func newExchange(c *connection) *exchange {
	e := &exchange{connection: c, keys: c.keys.Load(), reported: map[audit.Event]bool{}}
	e.secrets = e.keys.boundTo(c.address)
	e.masker = scrub.Masker{
		Current: func() *scrub.Scrubber { return c.keys.Load().scrubber },
		Found:   func(key string) { e.reportKey(key, "") },
	}
	return e
}

// reportKey journals, once for each exchange, that a key was found in the response.
func (e *exchange) reportKey(key, reason string) {
	event := e.event
	event.Kind = audit.EventMask
	event.Secret = e.Broker.keys.Load().nameOf(key)
	event.Reason = reason
	e.mu.Lock()
	defer e.mu.Unlock()
	//guard:journalling-a-mask
	if !e.reported[event] {
		e.reported[event] = true
		e.record(event)
	}
}

func (e *exchange) reportCut(key string) { e.reportKey(key, audit.ReasonCutOff) }

// rewrite makes the request for the origin. It still has its placeholders.
func (e *exchange) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme = "https"
	r.Out.URL.Host = e.address
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	if path, ok := pathAsSent(r.In); ok {
		r.Out.URL.Opaque = path
	}
	r.Out.Trailer = r.In.Trailer // A copy would stay empty.
	for _, name := range forwardingFields {
		if values := r.In.Header[name]; values != nil {
			r.Out.Header[name] = values
		}
	}
	if r.Out.Body != nil {
		r.Out.Body = refusableBody{r.Out.Body, e, r.In}
	}
}

// pathAsSent returns a path that the library would escape though the client did not, unless a rule has changed it.
func pathAsSent(r *http.Request) (string, bool) {
	sent, _, _ := strings.Cut(r.RequestURI, "?")
	// Servers differ on what a backslash or a number sign does to a path, so those stay escaped.
	misleading := strings.ContainsAny(sent, `\#`) || strings.HasPrefix(sent, "//")
	wouldBeEscaped := sent == r.URL.RawPath && sent != r.URL.EscapedPath()
	return sent, wouldBeEscaped && strings.HasPrefix(sent, "/") && !misleading
}

// A refusableBody notes a refusal that comes while the request is being sent.
type refusableBody struct {
	io.ReadCloser
	exchange *exchange
	request  *http.Request
}

func (b refusableBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	refusal, refused := errors.AsType[*rules.Refusal](err)
	if refused && b.exchange.refusal.CompareAndSwap(nil, refusal) {
		b.exchange.recordRefusal(b.request, refusal)
	}
	return n, err
}

// send makes one request to the origin, and returns its response with only the head scrubbed.
// It follows no redirect. If the guest does, it starts again from its placeholder.
func (e *exchange) send(r *http.Request) (*http.Response, error) {
	scrubInterim := &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
		e.masker.Header(http.Header(header))
		return nil
	}}
	traced := r.WithContext(httptrace.WithClientTrace(r.Context(), scrubInterim))
	sent, err := e.sendWithKeys(traced)
	e.progressed.Store(true)
	if err != nil {
		return nil, err
	}
	return e.scrubHead(sent), nil
}

// recordUses journals what has come of sending some secrets.
func (e *exchange) recordUses(r *http.Request, secrets []settings.Secret, response *http.Response, err error) {
	event := e.event
	event.Kind, event.Method = audit.EventSecret, r.Method
	if err == nil {
		event.Status = uint16(response.StatusCode)
	} else {
		event.Reason = e.masker.Text(err.Error())
	}
	for _, secret := range secrets {
		event.Secret = secret.Name
		e.record(event)
	}
}

// fail answers a request for which there is no response.
func (e *exchange) fail(w http.ResponseWriter, r *http.Request, err error) {
	if refusal := e.refusal.Load(); refusal != nil {
		e.refuse(w, r, refusal)
		return
	}
	if refusal, refused := errors.AsType[*rules.Refusal](err); refused {
		e.recordRefusal(r, refusal)
		e.refuse(w, r, refusal)
		return
	}
	if errors.Is(err, context.Canceled) && r.Context().Err() != nil {
		err = context.Cause(r.Context())
	}
	scrubbedErr := fmt.Errorf("quoll: %s: %s", e.address, e.masker.Text(err.Error()))
	if _, unknownCA := errors.AsType[x509.UnknownAuthorityError](err); unknownCA {
		scrubbedErr = hint.Wrap(scrubbedErr, "if this host has a CA of its own, give it to Quoll with --ca")
	}
	http.Error(w, scrubbedErr.Error(), http.StatusBadGateway)
}
