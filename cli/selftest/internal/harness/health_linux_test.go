package harness

import (
	"crypto/rand"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/selftest/internal/report"
)

// echoOnce answers the first connection, and closes the others.
func echoOnce(listener net.Listener) {
	for first := true; ; first = false {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		if first {
			_, _ = io.CopyN(conn, conn, int64(len(rand.Text())))
		}
		_ = conn.Close()
	}
}

func TestOneMissedAnswerIsABreach(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go echoOnce(listener)
	for _, want := range []report.Result{report.Held, report.Breach} {
		var health healthMonitor
		health.beginCheck("floods")
		health.probe(listener.Addr().String())
		found := health.finish()
		assert.Equal(t, want, found.Result)
		assert.Equal(t, want == report.Breach, strings.HasSuffix(found.Evidence, "during floods"), found.Evidence)
	}
}
