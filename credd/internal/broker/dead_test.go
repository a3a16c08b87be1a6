package broker

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A lostConn hears nothing once the host has moved to another network.
type lostConn struct {
	net.Conn
	network int64
	current *atomic.Int64
}

func (c lostConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if err != nil || c.current.Load() == c.network {
			return n, err
		}
	}
}

func TestARetryWorksWithinHalfAMinuteOfAChangeOfNetwork(t *testing.T) {
	withFakeClock(t, func(t *testing.T, guest, origin string) {
		var network atomic.Int64
		origins := newCA(t)
		config := origins.serving(origin)
		r := connect(t, pipe(), origins, func(conn net.Conn) {
			one := make(oneConnListener, 1)
			one <- tls.Server(lostConn{conn, network.Load(), &network}, config)
			slow := func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) }
			server := &http.Server{Handler: http.HandlerFunc(slow)}
			_ = server.Serve(one)
		})
		try := func() string {
			ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
			defer cancel()
			return r.do(r.client(guest), r.request("GET", api, nil).WithContext(ctx))
		}
		answers := make(chan string)
		for range maxIdle {
			go func() { answers <- try() }()
		}
		for range maxIdle {
			require.Regexp(t, "^200", <-answers)
		}

		network.Add(1)
		began := time.Now()
		for try()[:3] != "200" {
			require.Less(t, time.Since(began), time.Hour)
		}
		assert.Less(t, time.Since(began), 30*time.Second)
	})
}
