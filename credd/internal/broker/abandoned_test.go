package broker

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The HTTP server does not watch a connection until the request's body has been read, and here it never is.
func TestUploadsThatTheGuestHasResetHoldUpNoOtherRequest(t *testing.T) {
	withFakeClock(t, func(t *testing.T, guest, origin string) {
		r := newRig(t, origin, func(_ http.ResponseWriter, request *http.Request) {
			if request.Method == http.MethodPut {
				<-t.Context().Done()
			}
		})
		r.live.Store(1 << 30) // Only a few requests are admitted, and the others wait.

		const uploads = 20
		body := strings.Repeat("b", 4<<20)
		streams := make(chan net.Conn, uploads)
		for range uploads {
			client := &http.Client{Transport: &http.Transport{
				TLSClientConfig: &tls.Config{RootCAs: r.own.pool}, ForceAttemptHTTP2: guest == http2,
				DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
					stream, err := r.dial(ctx, network, address)
					streams <- stream
					return stream, err
				},
			}}
			go r.do(client, r.request("PUT", api, strings.NewReader(body)))
		}
		time.Sleep(time.Second)
		for range uploads {
			require.NoError(t, (<-streams).Close())
		}

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		assert.Regexp(t, "^200", r.do(r.client(guest), r.request("GET", api, nil).WithContext(ctx)))
	})
}
