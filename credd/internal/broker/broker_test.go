package broker

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/schemas/settings"
)

func TestTheKeyGoesOnlyIntoKeyHeaders(t *testing.T) {
	inEveryPairing(t, func(t *testing.T, guest, origin string) {
		const both = placeholder + " quoll-placeholder-other"
		saw := make(chan []string, 1)
		r := newRig(t, origin, func(_ http.ResponseWriter, r *http.Request) {
			user, password, _ := r.BasicAuth()
			body, _ := io.ReadAll(r.Body)
			saw <- []string{
				r.TLS.NegotiatedProtocol,
				user,
				password,
				r.Header.Get("X-Api-Key"),
				r.Header.Get("Api-Key"),
				r.Header.Get("X-Goog-Api-Key"),
				r.Header.Get("X-Named"), r.Header.Get("User-Agent"), r.RequestURI, string(body),
			}
		})
		request := r.request("POST", api+"//a/../b?q="+placeholder+";x", strings.NewReader(both))
		request.SetBasicAuth(placeholder, placeholder)
		for _, name := range []string{"X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Named", "User-Agent"} {
			request.Header.Set(name, both)
		}
		require.Regexp(t, "^200", r.do(r.client(guest), request))
		const swapped = key + " quoll-placeholder-other"
		got := <-saw
		assert.Equal(t, origin == http2, got[0] == http2)
		uri := "//a/../b?q=" + placeholder + ";x"
		assert.Equal(t, []string{key, key, swapped, swapped, swapped, swapped, both, uri, both}, got[1:])
		want := audit.Event{
			Kind:   audit.EventSecret,
			Secret: "KEY",
			Target: "api.test:443",
			Method: "POST",
			Path:   "//a/../b",
			Status: 200,
		}
		assert.Equal(t, []audit.Event{want}, r.journal())
	})
}

func TestTheKeyGoesOnlyToItsOrigin(t *testing.T) {
	saw := make(chan string, 10)
	r := newRig(t, http2, func(w http.ResponseWriter, r *http.Request) {
		saw <- r.Host + " " + r.Header.Get("X-Api-Key")
		if r.URL.Path == "/away" {
			http.Redirect(w, r, "https://other.test/", http.StatusTemporaryRedirect)
		}
	})
	do := func(method, url, host string) string {
		request := r.request(method, url, nil)
		request.Host = host
		request.Header.Set("X-Api-Key", placeholder)
		return r.do(r.client(http1), request)
	}
	assert.Regexp(t, "^403", do("GET", api, "other.test"))
	assert.Regexp(t, "^403", do("GET", api, "api.test:8443"))
	assert.Regexp(t, "^403", do("GET", "https://other.test", "api.test"))
	for _, method := range []string{"TRACE", "trace", "CONNECT"} {
		assert.Regexp(t, "^403", do(method, api, ""))
	}
	assert.Regexp(t, "^502 .*certificate", do("GET", "https://bad.test", ""))
	assert.Regexp(t, "^400", do("GET", "http://api.test:443", ""))
	assert.Empty(t, saw)

	assert.Regexp(t, "^200", do("GET", api+"/away", ""))
	assert.Equal(t, []string{"api.test " + key, "other.test " + placeholder}, []string{<-saw, <-saw})
}

func TestANewValueIsUsedOnAKeptConnection(t *testing.T) {
	var saw []string
	r := newRig(t, http1, func(w http.ResponseWriter, r *http.Request) {
		saw = append(saw, r.Header.Get("Authorization"))
		fmt.Fprint(w, saw)
	})
	client, reused := r.client(http1), false
	r.do(client, r.request("GET", api, nil))
	require.NoError(t, r.broker.Change(settings.CreddChange{Name: "KEY", Value: "made-up-new"}))
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { reused = info.Reused }}
	answer := r.do(client, r.request("GET", api, nil).WithContext(httptrace.WithClientTrace(t.Context(), trace)))
	assert.True(t, reused)
	assert.Equal(t, []string{"Bearer " + key, "Bearer made-up-new"}, saw)
	assert.NotContains(t, answer, "made-up")
}

func packed(encoding string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", strings.TrimPrefix(encoding, "bare "))
		w.Header().Set("Trailer", "Echo")
		_, _ = w.Write(pack(encoding, []byte("unpacked "+key)))
		w.Header().Set("Echo", key)
	}
}

var echoes = map[string]http.HandlerFunc{
	"header": func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Echo", key) },
	"redirect": func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/?k="+url.QueryEscape(key))
		w.WriteHeader(http.StatusMultipleChoices)
	},
	"error": func(w http.ResponseWriter, _ *http.Request) { http.Error(w, key, http.StatusUnauthorized) },
	"hex":   func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%x", key) },
	"basic": func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) },
	"chunks": func(w http.ResponseWriter, _ *http.Request) {
		flush(w, key[:12])
		flush(w, key[12:])
	},
	"another-secret": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "made-up-other") },
	"early": func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", key)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Del("Link")
	},
	"trailer": func(w http.ResponseWriter, _ *http.Request) {
		flush(w, "body")
		w.Header().Set(http.TrailerPrefix+"Echo", key)
	},
	"gzip":         packed("gzip"),
	"deflate":      packed("deflate"),
	"bare deflate": packed("bare deflate"),
	"br":           packed("br"),
	"zstd":         packed("zstd"),
}

func TestEchoesAreScrubbed(t *testing.T) {
	inEveryPairing(t, func(t *testing.T, guest, origin string) {
		r := newRig(t, origin, func(w http.ResponseWriter, r *http.Request) { echoes[r.URL.Path[1:]](w, r) })
		for name := range echoes {
			var early string
			trace := &httptrace.ClientTrace{
				Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
					early = fmt.Sprint(header)
					return nil
				},
			}
			request := r.request("GET", api+"/"+name, nil).WithContext(httptrace.WithClientTrace(t.Context(), trace))
			request.SetBasicAuth("me", placeholder)
			answer := r.do(r.client(guest), request)
			answer += early + fmt.Sprint(r.journal())
			assert.Contains(t, answer, "*************", name)
			assert.NotRegexp(t, "made-up|6d6164|"+base64.StdEncoding.EncodeToString([]byte("me:made-u")), answer, name)
			assert.Equal(t, packers[name] != nil, strings.HasPrefix(answer, "200 unpacked *"), answer)
			masked := audit.Event{
				Kind: audit.EventMask, Secret: "KEY", Target: "api.test:443", Method: "GET", Path: "/" + name,
			}
			if name == "another-secret" {
				masked.Secret = "OTHER"
			}
			assert.Contains(t, r.journal(), masked)
		}
	})
}

func TestOnlyEncodingsThatCanBeReadAreAskedForOrPassed(t *testing.T) {
	r := newRig(t, http2, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Encoding"] = r.URL.Query()["encoding"]
		fmt.Fprint(w, r.Header.Get("Accept-Encoding"))
	})
	for _, c := range []struct{ accept, query, want string }{
		{"br,gzip;q=0.5, zstd", "", "^200 br,gzip;q=0.5, zstdmap"},
		{"dcb, gzip", "", "^200 gzipmap"},
		{"compress", "", "^200 identitymap"},
		{"gzip", "encoding=compress", "^502 .*cannot be checked"},
		{"gzip", "encoding=gzip&encoding=gzip", "^502 .*more than once"},
		{"not gzip", "encoding=gzip", "^502 .*cannot be checked"},
	} {
		request := r.request("GET", api+"?"+c.query, nil)
		request.Header = http.Header{"Accept-Encoding": {c.accept}}
		assert.Regexp(t, c.want, r.do(r.client(http2), request))
	}
	assert.Len(t, r.journal(), 3, "each refusal")
}
