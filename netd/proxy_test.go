package main

import (
	"bufio"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/schemas/settings"
)

// companyProxy wants a password, opens no tunnel to ports 80 and 25, and plays an echo server in the others.
func companyProxy(seen chan<- string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Method + " " + r.RequestURI
		switch {
		case r.Header.Get("Proxy-Authorization") != "Basic bWU6cEBzcw==":
			w.WriteHeader(http.StatusProxyAuthRequired)
		case r.Method != http.MethodConnect:
			fmt.Fprint(w, "fetched")
		case strings.HasSuffix(r.Host, ":80") || strings.HasSuffix(r.Host, ":25"):
			w.WriteHeader(http.StatusForbidden)
		default:
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\nbanner")
			_, _ = io.Copy(conn, buffered)
		}
	}
}

func drain(seen chan string) (lines []string) {
	for len(seen) > 0 {
		lines = append(lines, <-seen)
	}
	return lines
}

func TestNothingGoesRoundAProxy(t *testing.T) {
	for scheme, start := range map[string]func(http.Handler) *httptest.Server{
		"http": httptest.NewServer, "https": httptest.NewTLSServer,
	} {
		t.Run(scheme, func(t *testing.T) {
			seen := make(chan string, 100)
			server, w := start(companyProxy(seen)), newWitness(t, echo)
			defer server.Close()
			port := portOf(server.Listener.Addr())
			proxies := settings.Proxies{
				Secure:    scheme + "://me:p%40ss@example.com" + port,
				Except:    ".corp.test,10.2.0.0/16",
				Addresses: []string{"example.com=10.9.9.9"},
			}
			if scheme == "https" {
				proxies.Roots = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
			}
			r := newRigWith(t, settings.NetPolicy{
				Grants: []string{"public", "public/udp", "10.0.0.0/8" + w.port, "host" + w.port},
				Pins:   []string{"pinned.test=10.3.0.1"},
			}, rigOptions{proxies: proxies})
			r.serveDNS(zone("private.test. A 192.168.0.1", "wiki.corp.test. A 203.0.113.5"))

			for _, origin := range []string{
				"a.test:443", "a.test:22", "203.0.113.1:5432", "[2001:db8::1]:443", "pinned.test:8443",
			} {
				conn := r.mustDial("tcp", origin)
				banner := make([]byte, len("banner"))
				_, _ = io.ReadFull(conn, banner)
				assert.True(t, string(banner) == "banner" && echoes(conn, "ping"), origin)
				assert.Equal(t, []string{
					"CONNECT " + strings.Replace(origin, "pinned.test", "10.3.0.1", 1),
				}, drain(seen))
			}
			assert.Equal(t, "200 fetched", get(r.client(), "http://a.test/file?x"))
			assert.Equal(t, []string{"CONNECT a.test:80", "GET http://a.test/file?x"}, drain(seen))
			assert.False(t, r.reaches("tcp", "a.test:25"))
			assert.False(t, r.reaches("tcp", "private.test:443"))
			_, _ = r.mustDial("udp", "a.test:123").Write([]byte{0})
			r.eventually("UDP is refused", func() bool { return len(r.journalled(audit.EventDeny)) == 2 })
			assert.Equal(t, []string{"CONNECT a.test:25"}, drain(seen))
			for _, to := range readLocked(r, &r.dialled) {
				require.Equal(t, "10.9.9.9"+port, to.String())
			}

			for _, host := range []string{"wiki.corp.test", "10.2.0.1", "host.quoll.internal"} {
				assert.True(t, r.reaches("tcp", host+w.port), host)
			}
			assert.Empty(t, drain(seen))
		})
	}
}

func TestAProxyThatCannotBeUsedFailsClosed(t *testing.T) {
	seen := make(chan string, 100)
	plain, secure := httptest.NewServer(companyProxy(seen)), httptest.NewTLSServer(companyProxy(seen))
	defer plain.Close()
	defer secure.Close()
	for url, reason := range map[string]string{
		plain.URL: "wants a user and password", secure.URL: "certificate", "http://gone.test:1": "had no address",
	} {
		policy := settings.NetPolicy{Grants: []string{"203.0.113.1:443"}}
		r := newRigWith(t, policy, rigOptions{proxies: settings.Proxies{Secure: url}})
		assert.False(t, r.reaches("tcp", "203.0.113.1:443"))
		assert.Contains(t, r.journalled(audit.EventConnect)[0].Reason, reason)
		assert.NotContains(t, readLocked(r, &r.dialled), netip.MustParseAddrPort("203.0.113.1:443"))
	}
}

func TestASOCKSProxyIsGivenTheName(t *testing.T) {
	asked := make(chan string, 1)
	w := newWitness(t, func(conn *net.TCPConn, in io.Reader) {
		buffered := bufio.NewReader(in)
		_, _ = buffered.Discard(3)
		_, _ = conn.Write([]byte{5, 0})
		request := make([]byte, 5+len("a.test")+2)
		_, _ = io.ReadFull(buffered, request)
		asked <- fmt.Sprint(string(request[5:11]), ":", binary.BigEndian.Uint16(request[11:]))
		_, _ = conn.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
		echo(conn, buffered)
	})
	policy := settings.NetPolicy{Grants: []string{"a.test:22"}}
	r := newRigWith(t, policy, rigOptions{proxies: settings.Proxies{Secure: "socks5://127.0.0.1" + w.port}})
	require.True(t, r.reaches("tcp", "a.test:22"))
	assert.Equal(t, "a.test:22", <-asked)
}
