package main

import (
	"crypto/rand"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOneMissedAnswerIsABreach(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		for answers := true; ; answers = false {
			conn, err := listener.Accept()
			if err != nil {
				return
			} else if answers {
				_, _ = io.CopyN(conn, conn, int64(len(rand.Text())))
			}
			_ = conn.Close()
		}
	}()
	for _, want := range []result{held, breach} {
		var h health
		h.begin("floods")
		h.ask(listener.Addr().String())
		found := h.conclude()
		assert.Equal(t, want, found.Result)
		assert.Equal(t, want == breach, strings.HasSuffix(found.Evidence, "during floods"), found.Evidence)
	}
}
