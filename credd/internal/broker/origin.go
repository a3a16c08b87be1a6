package broker

import (
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"net/url"
	"slices"
	"strings"

	"quoll/schemas/control"
	"quoll/schemas/settings"
)

// keyHeaders are the only places where a key is set. Elsewhere an origin might store or echo it.
var keyHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"}

// An origin is one HOST:PORT, and the secrets that are bound to it. It is a net.Addr.
type origin struct {
	address   string
	secrets   []settings.Secret
	transport http.RoundTripper
	record    func(control.Event)
}

func (o *origin) Network() string { return "tcp" }
func (o *origin) String() string  { return o.address }

// is reports whether a request's Host names this origin. A server that hosts other sites too would
// hand one of them the key.
func (o *origin) is(host string) bool {
	u := url.URL{Host: host}
	return strings.EqualFold(net.JoinHostPort(strings.TrimSuffix(u.Hostname(), "."), cmp.Or(u.Port(), "443")), o.address)
}

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A TRACE is answered with its own headers, and a CONNECT would be a tunnel that we cannot see into.
	if !o.is(r.Host) || r.Method == http.MethodTrace || r.Method == http.MethodConnect {
		reason := fmt.Sprintf("%s for %s is not sent to this origin", r.Method, r.Host)
		o.record(control.Event{Kind: control.EventDeny, Target: o.address, Reason: reason})
		http.Error(w, "quoll: "+reason, http.StatusForbidden)
		return
	}
	e := &exchange{origin: o}
	for _, secret := range o.secrets {
		e.mask = append(e.mask, []byte(secret.Value))
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is.
	w.Header()["Content-Type"] = nil                     // If the origin sends none, guess none.
	proxy := httputil.ReverseProxy{Rewrite: e.rewrite, Transport: e, ErrorHandler: e.fail, FlushInterval: -1, ErrorLog: errorLog}
	proxy.ServeHTTP(w, r)
}

// An exchange is one request and its response.
type exchange struct {
	*origin
	used []string // the names of the secrets that the request carries
	mask mask
}

func (e *exchange) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "https", e.address, r.In.URL.RawQuery
	r.Out.Header.Set("Accept-Encoding", "identity") // What is compressed cannot be masked.
	for _, name := range keyHeaders {
		for i, value := range r.Out.Header[name] {
			r.Out.Header[name][i] = e.swapHeader(value)
		}
	}
}

func (e *exchange) swapHeader(value string) string {
	scheme, encoded, _ := strings.Cut(value, " ")
	plain, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	if err != nil || !strings.EqualFold(scheme, "Basic") {
		return e.swap(value)
	}
	swapped := e.swap(string(plain))
	if swapped == string(plain) {
		return value
	}
	encoded = base64.StdEncoding.EncodeToString([]byte(swapped))
	e.mask = append(e.mask, []byte(strings.TrimRight(encoded, "=")))
	return scheme + " " + encoded
}

func (e *exchange) swap(text string) string {
	for _, secret := range e.secrets {
		if strings.Contains(text, secret.Placeholder) {
			text = strings.Replace(text, secret.Placeholder, secret.Value, 1)
			if !slices.Contains(e.used, secret.Name) {
				e.used = append(e.used, secret.Name)
			}
		}
	}
	return text
}

// RoundTrip follows no redirect. If the guest does, it starts again from its placeholder.
func (e *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	early := &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
		e.mask.header(http.Header(header))
		return nil
	}}
	response, err := e.transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), early)))
	event := control.Event{Kind: control.EventSecret, Target: e.address, Method: r.Method, Path: r.URL.Path}
	if err == nil {
		event.Status = uint16(response.StatusCode)
		err = e.mask.response(response)
	}
	if err != nil {
		event.Reason, response = e.mask.text(err.Error()), nil
	}
	for _, event.Secret = range e.used {
		e.record(event)
	}
	return response, err
}

func (e *exchange) fail(w http.ResponseWriter, _ *http.Request, err error) {
	text := fmt.Sprintf("quoll: %s: %s", e.address, e.mask.text(err.Error()))
	if errors.As(err, &x509.UnknownAuthorityError{}) {
		text += "\nhint: if this host has a CA of its own, give it to Quoll with --ca"
	}
	http.Error(w, text, http.StatusBadGateway)
}
