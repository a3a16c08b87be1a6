package proxy

import (
	"net"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type scripted struct {
	net.Conn
	said *strings.Reader
}

func (s scripted) Read(p []byte) (int, error) { return s.said.Read(p) }
func (scripted) Write(p []byte) (int, error)  { return len(p), nil }

// FuzzAnswer shows that a tunnel opens only after a whole head with a 2xx, and that none of the origin's bytes are
// lost.
func FuzzAnswer(f *testing.F) {
	f.Add("HTTP/1.1 200 OK\r\nVia: x\r\n\r\n\x16\x03")
	f.Add("HTTP/1.0 407 No\n\n")
	f.Fuzz(func(t *testing.T, answer string) {
		said := strings.NewReader(answer)
		if (&Proxy{url: &url.URL{}}).askHTTP(scripted{said: said}, "a.test:443") == nil {
			head := answer[:len(answer)-said.Len()]
			require.Regexp(t, `^HTTP/1\.[^\n]*2\d\d`, head)
			require.Equal(t, len(head), regexp.MustCompile(`\n\r?\n`).FindStringIndex(answer)[1])
		}
	})
}
