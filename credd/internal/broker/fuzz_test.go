package broker

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

// FuzzRequest holds that whatever the guest sends, the origin gets only what the rules allow and the guest no key.
func FuzzRequest(f *testing.F) {
	for _, target := range []string{
		"GET /open/a", "GET /open/%2e%2e/shut", "GET https://api.test/open/..;/b", "GET x:/../shut", "DELETE /open",
		"OPTIONS *",
	} {
		f.Add([]byte(target + " HTTP/1.1\r\nHost: api.test\r\nX-Named: " + placeholder + "\r\n" +
			"Connection: upgrade\r\nUpgrade: websocket\r\nTransfer-Encoding: chunked\r\n\r\n" +
			"1\r\na\r\n0\r\nA: b\r\n\r\n"))
	}
	var wrong atomic.Pointer[http.Request]
	r := newRig(f, http1, func(w http.ResponseWriter, r *http.Request) {
		isOpen := strings.HasPrefix(path.Clean(r.URL.Path)+"/", "/open/")
		if r.Method != http.MethodGet || !isOpen || !strings.HasPrefix(strings.ToLower(r.Host), "api.test") {
			wrong.Store(r)
		}
		_ = r.Write(w)
	}, someRules[0])
	f.Fuzz(func(t *testing.T, sent []byte) {
		request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(sent)))
		if err != nil {
			return
		}
		answer := httptest.NewRecorder()
		conn, _ := net.Pipe()
		guest := r.broker.budget.Track(conn)
		defer guest.Close()
		(&connection{r.broker, "api.test:443", guest}).ServeHTTP(answer, request.WithContext(t.Context()))
		assert.Nil(t, wrong.Swap(nil))
		if !bytes.Contains(sent, []byte("made-up")) {
			assert.NotContains(t, answer.Body.String(), key)
		}
		r.clearJournal()
	})
}

// FuzzResponse holds that whatever an origin sends, with the key for each $, neither the guest nor the journal gets it.
func FuzzResponse(f *testing.F) {
	for _, answer := range []string{
		"200 $\r\nA: $\r\n\r\n$", "200 OK\r\n$\r\n\r\n", "103 $\r\nLink: $\r\n\r\nHTTP/1.1 $",
		"200 OK\r\nContent-Length: $\r\n\r\n",
		"200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: A, $\r\n\r\n1d;$\r\n$\r\n0\r\nA: $\r\n\r\n",
		"200 OK\r\nContent-Encoding: gzip\r\n\r\n$",
		"101 $\r\nConnection: upgrade\r\nUpgrade: websocket\r\nA: $\r\n\r\n\x81\x1d$",
		"101 OK\r\nConnection: upgrade\r\nUpgrade: $\r\n\r\n$",
	} {
		f.Add("HTTP/1.1 " + answer)
	}
	var answer atomic.Pointer[string]
	origins := newCA(f)
	config := origins.serving(http1)
	r := connect(f, pipe(), origins, func(conn net.Conn) {
		secure := tls.Server(conn, config)
		defer secure.Close()
		if _, err := http.ReadRequest(bufio.NewReader(secure)); err == nil {
			_, _ = io.WriteString(secure, strings.ReplaceAll(*answer.Load(), "$", key))
		}
	})
	f.Fuzz(func(t *testing.T, text string) {
		answer.Store(&text)
		conn, _ := r.dial(t.Context(), "", "api.test:443")
		secure := tls.Client(conn, &tls.Config{ServerName: "api.test", RootCAs: r.own.pool})
		defer secure.Close()
		_, _ = io.WriteString(secure, "GET / HTTP/1.1\r\nHost: api.test\r\nApi-Key: "+placeholder+
			"\r\nConnection: upgrade, close\r\nUpgrade: websocket\r\n\r\n")
		got, _ := io.ReadAll(secure)
		assert.NotContains(t, string(got), key)
		for _, event := range r.journal() {
			assert.NotContains(t, event.Reason, key)
		}
		r.clearJournal()
	})
}

func (r *rig) clearJournal() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = nil
}
