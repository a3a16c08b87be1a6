package images

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/netip"

	"quoll/cli/internal/config"
)

// Trust says how a registry may be reached.
type Trust struct {
	// CAs are trusted beside the system's.
	CAs []config.CA
	// PlainHTTP allows a registry with no TLS even if it is not on loopback.
	PlainHTTP bool
}

func (t Trust) transport() http.RoundTripper {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, ca := range t.CAs {
		roots.AppendCertsFromPEM([]byte(ca.PEM))
	}
	base := http.DefaultTransport.(*http.Transport).Clone() // It obeys the proxy variables.
	base.TLSClientConfig = &tls.Config{RootCAs: roots}
	return tlsOnlyTransport{Transport: base, allowPlainHTTP: t.PlainHTTP}
}

// tlsOnlyTransport sends nothing in the clear beyond loopback. The library would do so for any private address.
type tlsOnlyTransport struct {
	*http.Transport
	allowPlainHTTP bool
}

func (t tlsOnlyTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !t.allowPlainHTTP && !isLoopback(request.URL.Hostname()) {
		return nil, errors.New("plain HTTP needs `quoll image pull --insecure`")
	}
	return t.Transport.RoundTrip(request)
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && addr.IsLoopback())
}
