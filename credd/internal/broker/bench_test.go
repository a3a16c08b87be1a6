package broker

import (
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quoll/internal/ipc/link"
)

// BenchmarkBesideDirectTLS has a native client take turns between credd and a direct connection.
// The client, the origin, credd and a stand-in for netd's relay share this process and its CPUs.
func BenchmarkBesideDirectTLS(b *testing.B) {
	const large = 64 << 20
	block := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	for name, protocol := range map[string]string{"HTTP1": http1, "HTTP2": http2} {
		origins := newCA(b)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for sent := 0; r.URL.Path == "/large" && sent < large; sent += len(block) {
				_, _ = w.Write(block)
			}
		}))
		server.Listener = tls.NewListener(server.Listener, origins.serving(protocol))
		server.Start()
		b.Cleanup(func() { _ = server.Config.Close() })
		dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
		}
		near, far, err := link.Socketpair(syscall.SOCK_STREAM)
		require.NoError(b, err)
		wire := [2]io.ReadWriteCloser{link.Socket(near, "netd"), link.Socket(far, "credd")}
		r := connect(b, wire, origins, func(conn net.Conn) {
			if origin, err := dial(context.Background(), "tcp", ""); err == nil {
				go func() { _, _ = io.Copy(origin, conn) }()
				_, _ = io.Copy(conn, origin)
			}
		})
		direct := &http.Client{
			Transport: &http.Transport{
				DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: origins.pool}, ForceAttemptHTTP2: true,
			},
		}
		clients := []*http.Client{r.client(protocol), direct}
		// medians are in seconds, through credd and direct.
		medians := func(b *testing.B, path string) (float64, float64) {
			var times [2][]float64
			for b.Loop() {
				for i, client := range clients {
					start := time.Now()
					response, err := client.Do(r.request("GET", api+path, nil))
					require.NoError(b, err)
					require.Equal(b, http.StatusOK, response.StatusCode)
					_, err = io.Copy(io.Discard, response.Body)
					require.NoError(b, err, response.Body.Close())
					times[i] = append(times[i], time.Since(start).Seconds())
				}
			}
			b.ReportMetric(0, "ns/op")
			return slices.Sorted(slices.Values(times[0]))[b.N/2], slices.Sorted(slices.Values(times[1]))[b.N/2]
		}
		b.Run(name+"/first-byte", func(b *testing.B) {
			ours, peer := medians(b, "/")
			b.ReportMetric((ours-peer)*1e3, "ms-added")
			b.ReportMetric(ours/peer, "x-direct")
		})
		b.Run(name+"/download", func(b *testing.B) {
			ours, peer := medians(b, "/large")
			b.ReportMetric(large/ours/1e6, "MB/s")
			b.ReportMetric(peer/ours, "of-direct")
		})
	}
}
