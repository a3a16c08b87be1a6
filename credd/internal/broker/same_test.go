package broker

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"mime"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A route is how the guest reaches the origin: directly, or through the broker.
type route struct {
	dial   dialFunc
	config *tls.Config
}

func bothRoutes(t *testing.T, protocol string, serve http.HandlerFunc) (*rig, [2]route) {
	r := newRig(t, protocol, serve)
	server := httptest.NewUnstartedServer(serve)
	server.Config.DisableGeneralOptionsHandler = true
	server.Listener = tls.NewListener(server.Listener, r.origins.serving(protocol, http1, "http/1.0"))
	server.Start()
	t.Cleanup(func() { _ = server.Config.Close() })
	direct := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	return r, [2]route{
		{direct, &tls.Config{RootCAs: r.origins.pool, ServerName: "api.test"}},
		{r.dial, &tls.Config{RootCAs: r.own.pool, ServerName: "api.test"}},
	}
}

// summary has all of a response but for the boundary between its parts.
func summary(response *http.Response, body []byte, err error) string {
	_, parameters, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	if parameters["boundary"] != "" {
		body = bytes.ReplaceAll(body, []byte(parameters["boundary"]), nil)
		response.Header.Del("Content-Type")
	}
	return fmt.Sprintf("%d %v %d %x %v %v", response.StatusCode, response.Header, len(body), sha256.Sum256(body),
		response.Trailer, err)
}

func TestAReplyWithNoKeyArrivesAsItDoesWithoutCredd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	files := map[string][]byte{}
	for name, plain := range map[string][]byte{
		"empty":   nil,
		"repeats": bytes.Repeat([]byte("repeats\n"), 8000),
		"text":    noise(random, 60_000),
		"large":   noise(random, 3<<20/2),
	} {
		for _, encoding := range encodings {
			files["/"+name+"/"+encoding] = pack(encoding, plain)
		}
	}
	files["/members/gzip"] = slices.Concat(files["/text/gzip"], files["/repeats/gzip"], make([]byte, 512))
	files["/frames/zstd"] = slices.Concat(files["/repeats/zstd"], files["/text/zstd"])
	files["/nothing/br"] = nil
	serve := func(w http.ResponseWriter, r *http.Request) {
		sent, _ := io.ReadAll(r.Body)
		data, encoding := files[r.URL.Path], r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]
		w.Header()["Date"] = nil
		w.Header().Set("Content-Type", "application/x-tar")
		w.Header().Set("Content-Encoding", encoding)
		got := fmt.Sprint(r.Method, r.Host, string(sent), r.Header["Accept-Encoding"], r.Header["X-Forwarded-For"])
		w.Header().Set("X-Got", got)
		if r.URL.RawQuery == "chunked" {
			w.Header().Set("Trailer", "Sum")
			flush(w, string(data))
			w.Header().Set("Sum", "sum")
			return
		}
		if r.Header.Get("Range") == "" {
			w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
	requests := []struct{ method, query, ranges string }{
		{"GET", "", ""},
		{"GET", "?chunked", ""},
		{"HEAD", "", ""},
		{"POST", "", ""},
		{"PUT", "?chunked", ""},
		{"DELETE", "", ""},
		{"GET", "", "bytes=5-9"},
		{"GET", "", "bytes=20-"},
		{"GET", "", "bytes=-7"},
		{"GET", "", "bytes=0-1,8-9,20000-20010"},
		{"GET", "", "bytes=64000-"},
		{"GET", "", "bytes=9-5"},
	}
	inEveryPairing(t, func(t *testing.T, guest, origin string) {
		r, routes := bothRoutes(t, origin, serve)
		var clients [2]*http.Client
		for i, w := range routes {
			clients[i] = &http.Client{
				Transport: &http.Transport{
					DialContext:        w.dial,
					TLSClientConfig:    w.config,
					ForceAttemptHTTP2:  guest == http2,
					DisableCompression: true,
				},
			}
		}
		for path := range files {
			for _, c := range requests {
				if strings.HasPrefix(path, "/large") && (guest != http1 || origin != http2 || c.method != "GET") {
					continue // It is slow, and differs only in how the body is held.
				}
				var got [2]string
				for i, client := range clients {
					request := r.request(c.method, api+path+c.query, nil)
					if c.method[0] == 'P' {
						request = r.request(c.method, api+path+c.query, strings.NewReader("sent"))
					}
					request.Header = http.Header{
						"Accept-Encoding": {"gzip, deflate, br, zstd"}, "X-Forwarded-For": {"192.0.2.1"},
					}
					if c.ranges != "" {
						request.Header.Set("Range", c.ranges)
					}
					response, err := client.Do(request)
					require.NoError(t, err)
					body, err := io.ReadAll(response.Body)
					// The length is framing where the origin sent none, and is withheld for a large compressed body.
					compressed := !strings.HasSuffix(path, "identity")
					if c.query != "" || compressed && (c.ranges != "" || strings.HasPrefix(path, "/large")) {
						response.Header.Del("Content-Length")
					}
					got[i] = summary(response, body, err)
					require.NoError(t, response.Body.Close())
				}
				require.Equal(t, got[0], got[1], "%s %v", path, c)
			}
		}
		assert.Empty(t, r.journal())
	})
}

func TestOldAndOddClientsWorkAsWithoutCredd(t *testing.T) {
	r, routes := bothRoutes(t, http1, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/refused" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		body, _ := io.ReadAll(r.Body)
		time.Sleep(20 * time.Millisecond) // The client's end of stream comes first.
		fmt.Fprint(w, r.Method, r.RequestURI, string(body))
	})
	for name, c := range map[string]struct {
		request, protocol string
		halfClose         bool
	}{
		"HTTP/1.0 by name": {request: "GET / HTTP/1.0\r\nHost: api.test\r\n\r\n", protocol: "http/1.0"},
		"no Host":          {request: "GET / HTTP/1.0\r\n\r\n"},
		"a half close": {
			request:   "POST / HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\nContent-Length: 4\r\n\r\nsent",
			halfClose: true,
		},
		"an unescaped path": {request: "GET /a|b/{c}/%2f?d;e HTTP/1.0\r\nHost: api.test\r\n\r\n"},
		"a refusal of Expect": {
			request: "PUT /refused HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n",
		},
		"the whole server": {request: "OPTIONS * HTTP/1.1\r\nHost: api.test\r\n\r\n"},
	} {
		var got [2]string
		for i, w := range routes {
			conn, err := w.dial(t.Context(), "tcp", "api.test:443")
			require.NoError(t, err)
			config := w.config.Clone()
			if c.protocol != "" {
				config.NextProtos = []string{c.protocol}
			}
			secure := tls.Client(conn, config)
			_, err = io.WriteString(secure, c.request)
			require.NoError(t, err, name)
			if c.halfClose {
				require.NoError(t, secure.CloseWrite())
			}
			response, err := http.ReadResponse(bufio.NewReader(secure), nil)
			require.NoError(t, err, name)
			body, err := io.ReadAll(response.Body)
			got[i] = fmt.Sprint(response.Proto, response.Status, string(body), err, response.Body.Close())
			_ = secure.Close()
		}
		assert.Equal(t, got[0], got[1], name)
	}

	onlyRSA := &tls.Config{
		RootCAs:      r.own.pool,
		MaxVersion:   tls.VersionTLS12,
		CipherSuites: []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256},
	}
	client := &http.Client{Transport: &http.Transport{DialContext: r.dial, TLSClientConfig: onlyRSA}}
	assert.Regexp(t, "^200", r.do(client, r.request("GET", api, nil)))
}
