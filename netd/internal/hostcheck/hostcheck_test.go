package hostcheck

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2/hpack"
)

var granted = Check{Name: "a.test", RequireName: true}

// runCheck returns what was passed on and why it was refused, and checks that neither depends on how the bytes arrive.
func runCheck(t *testing.T, c Check, sent string) (passed, reason string) {
	t.Helper()
	var results [2]struct{ passed, reason string }
	for i, guest := range []io.Reader{strings.NewReader(sent), iotest.OneByteReader(strings.NewReader(sent))} {
		var far strings.Builder
		if refusal, refused := errors.AsType[*Refusal](c.Copy(&far, guest)); refused {
			results[i].reason = refusal.Reason
		}
		results[i].passed = far.String()
	}
	require.Equal(t, results[0].reason, results[1].reason, "%.200q", sent)
	if results[0].reason == "" {
		require.True(t, strings.HasPrefix(results[1].passed, results[0].passed), "%.200q", sent)
	}
	return results[1].passed, results[0].reason
}

type recorder struct {
	readOnlyConn
	sent *bytes.Buffer
}

func (r recorder) Write(p []byte) (int, error) { return r.sent.Write(p) }

// clientHello is made larger by a long list of protocols.
func clientHello(name string, protocols int) string {
	var sent bytes.Buffer
	config := &tls.Config{
		ServerName:         name,
		InsecureSkipVerify: true,
		NextProtos:         slices.Repeat([]string{strings.Repeat("p", 200)}, protocols),
	}
	_ = tls.Client(recorder{readOnlyConn{in: strings.NewReader("")}, &sent}, config).Handshake()
	return sent.String()
}

// inTinyRecords spreads a hello of one record over many.
func inTinyRecords(hello string) (spread string) {
	for piece := range slices.Chunk([]byte(hello[5:]), 7) {
		spread += hello[:3] + string([]byte{0, byte(len(piece))}) + string(piece)
	}
	return spread
}

func TestATLSNameIsReadHoweverItComes(t *testing.T) {
	const warning = "\x15\x03\x01\x00\x02\x01\x70"
	for shape, hello := range map[string]func(name string) string{
		"plain":                 func(name string) string { return clientHello(name, 0) },
		"larger than a segment": func(name string) string { return clientHello(name, 20) },
		"larger than a record":  func(name string) string { return clientHello(name, 200) },
		"in tiny records":       func(name string) string { return inTinyRecords(clientHello(name, 0)) },
		"after a warning":       func(name string) string { return warning + clientHello(name, 0) },
		"of an odd version":     func(name string) string { return "\x16\x02" + clientHello(name, 0)[2:] },
	} {
		sent := hello("A.test") + "and the rest"
		passed, reason := runCheck(t, granted, sent)
		assert.True(t, passed == sent && reason == "", "%s: %s", shape, reason)
		for name, want := range map[string]string{
			"b.test": `its TLS name is "b.test"`, "x.a.test": `its TLS name is "x.a.test"`, "": "it has no TLS name",
		} {
			passed, reason := runCheck(t, granted, hello(name))
			assert.Equal(t, want, reason, shape)
			assert.Empty(t, passed, shape)
		}
	}
	_, reason := runCheck(t, Check{Name: "a.test"}, clientHello("", 0))
	assert.Empty(t, reason, "database clients send none")
	_, reason = runCheck(t, granted, clientHello("a.test", 0)[:100])
	assert.Equal(t, "its TLS hello cannot be read", reason)
}

const (
	ours    = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
	theirs  = "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"
	post    = "POST / HTTP/1.1\r\nHost: A.test.:8080\r\n"
	chunked = post + "Transfer-Encoding: chunked\r\n\r\n"
	upgrade = "GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: x\r\n\r\n"
)

func h2(authority string) string {
	var block bytes.Buffer
	for _, field := range []hpack.HeaderField{{Name: ":method", Value: "GET"}, {Name: ":authority", Value: authority}} {
		_ = hpack.NewEncoder(&block).WriteField(field)
	}
	frame := func(kind, flags byte, payload string) string {
		return string([]byte{0, 0, byte(len(payload)), kind, flags, 0, 0, 0, 1}) + payload
	}
	return frame(4, 0, "") + frame(headersFrame, padded, "\x02"+block.String()[:3]+"xx") +
		frame(continuationFrame, endHeaders, block.String()[3:]) + frame(0, 0, "data")
}

var honest = []string{
	ours + ours, "\r\nget /x HTTP/1.0\nhost:a.test\n\n", "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
	post + "Content-Length: 32\r\n\r\n" + theirs + ours,
	chunked + "20;x=y\r\n" + theirs + "\r\n0\r\nSum: 1\r\n\r\n" + ours,
	upgrade + "\x81\x05hello" + theirs, preface + h2("a.test:80") + h2("a.test"), upgrade + preface + h2("a.test"),
	"SSH-2.0-OpenSSH_9.2 Debian\r\n" + theirs, "*1\r\n$4\r\nPING\r\n", "OPTIONS rtsp://a.test/ RTSP/1.0\r\n",
	"\x16\x00\x00\x01\x00\x02", "",
}

var dishonest = []string{
	theirs,
	ours + theirs,
	"\r\n\r\n" + theirs,
	upgrade + theirs,
	chunked + "0\r\n\r\n" + theirs,
	chunked + "0\r\nHost: b.test\r\n\r\n",
	"GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n", "GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
	"GET http://b.test/\r\n",
	"GET http://a.test@b.test/ HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\nHost: a.test:@b.test\r\n\r\n",
	"CONNECT b.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
	"GET x://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", "GET / HTTP/1.1\r\nHost: a.test\r\nHost : b.test\r\n\r\n",
	"GET / HTTP/1.1\r\nHost: a.test\r\n .b.test\r\n\r\n",
	"GET / HTTP/1.1\r\nHost: a.test\r\nX: y\rHost: b.test\r\n\r\n", "GET  /\thttp/1.1\r\nHost: b.test\r\n\r\n",
	"GET / HTTP/1.0\r\n\r\nb.test",
	post + "Content-Length: 37\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" + theirs,
	post + "Content-Length: +32\r\n\r\n" + theirs,
	post + "Content-Length: 32\r\nContent-Length: 0\r\n\r\n" + theirs,
	post + "Transfer-Encoding: x, chunked\r\n\r\n" + theirs,
	"POST / HTTP/1.0\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n20\r\n" + theirs,
	chunked + "20\n" + theirs,
	chunked + "1\r\nxyz" + theirs,
	preface + h2("b.test"), preface + h2("a.test") + h2("b.test"), upgrade + preface + h2("b.test"),
}

func TestEveryRequestsHostIsChecked(t *testing.T) {
	for _, sent := range honest {
		passed, reason := runCheck(t, granted, sent)
		assert.Empty(t, reason, "%q", sent)
		assert.Equal(t, sent, passed)
	}
	for _, sent := range dishonest {
		passed, reason := runCheck(t, granted, sent)
		assert.NotEmpty(t, reason, "%q", sent)
		assert.NotContains(t, passed, "b.test", "%q", sent)
	}
}

func TestLengthHidesNoRequest(t *testing.T) {
	long := strings.Repeat("A", 3*bufferSize)
	for _, sent := range []string{
		long + theirs[3:],
		"GET /" + long + theirs[5:],
		strings.Repeat("\r\n", bufferSize) + theirs,
		"GET / HTTP/1.1\r\nX: " + long + theirs[14:],
	} {
		var far strings.Builder
		assert.ErrorAs(t, granted.Copy(&far, strings.NewReader(sent)), new(*Refusal))
		assert.NotContains(t, far.String(), "b.test")
	}
}

func TestRequestsForAProxy(t *testing.T) {
	c := Check{Name: "a.test", Forward: &Forward{Authority: "a.test", Authorization: "Basic ours"}}
	const request = "PUT /x HTTP/1.1\r\nHost: a.test:99\r\nProxy-Authorization: theirs\r\n" +
		"Max-Forwards: 0\r\nContent-Length: 2\r\n\r\nhi"
	const rewritten = "PUT http://a.test/x HTTP/1.1\r\nHost: a.test\r\nContent-Length: 2\r\n" +
		"Proxy-Authorization: Basic ours\r\n\r\nhi"
	passed, _ := runCheck(t, c, request)
	assert.Equal(t, rewritten, passed)
	for _, sent := range []string{
		theirs, "TRACE" + ours[3:], "CONNECT a.test:22 HTTP/1.1\r\n\r\n", "\x00raw\n",
		"GET http://a.test:22/ HTTP/1.1\r\n\r\n",
	} {
		passed, reason := runCheck(t, c, sent)
		assert.True(t, passed == "" && reason != "", sent)
	}
}

// Whatever is passed on is the start of what was sent, and Go's HTTP server finds no other host in it.
func FuzzHTTPHead(f *testing.F) {
	for _, sent := range slices.Concat(honest, dishonest) {
		f.Add(sent)
	}
	f.Fuzz(func(t *testing.T, sent string) {
		passed, _ := runCheck(t, granted, sent)
		require.True(t, strings.HasPrefix(sent, passed))
		for server := bufio.NewReader(strings.NewReader(passed)); ; {
			request, err := http.ReadRequest(server)
			if err != nil || request.Method == "PRI" {
				return
			}
			require.Regexp(t, `(?i)^a\.test\.?(:\d*)?$`, request.Host)
			if _, err := io.Copy(io.Discard, request.Body); err != nil {
				return
			}
		}
	})
}

// Go's TLS server finds no other name in whatever is passed on.
func FuzzTLSHello(f *testing.F) {
	for _, name := range []string{"a.test", "b.test", ""} {
		f.Add(clientHello(name, 0))
		f.Add(inTinyRecords(clientHello(name, 1)))
	}
	f.Fuzz(func(t *testing.T, sent string) {
		passed, _ := runCheck(t, granted, sent)
		require.True(t, strings.HasPrefix(sent, passed))
		checkName := func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			require.Equal(t, "a.test", strings.ToLower(hello.ServerName))
			return nil, io.EOF
		}
		server := tls.Server(readOnlyConn{in: strings.NewReader(passed)}, &tls.Config{GetConfigForClient: checkName})
		_ = server.Handshake() // It always fails.
	})
}
