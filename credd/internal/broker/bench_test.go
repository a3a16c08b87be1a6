package broker

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quoll/internal/ipc/link"
)

// newBenchRig returns a broker whose wire and origin are on real sockets, and a client that goes round it.
func newBenchRig(b *testing.B, protocol string, serve http.HandlerFunc) (_ *rig, direct *http.Client) {
	origins := newCA(b)
	server := httptest.NewUnstartedServer(serve)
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
	return r, &http.Client{
		Transport: &http.Transport{
			DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: origins.pool}, ForceAttemptHTTP2: true,
		},
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkBesideUnmetered fetches the same stream of 1,000 events at a model's path and at another. The origin sends
// each event once the client has the last, as a model does that is slower than its reader.
func BenchmarkBesideUnmetered(b *testing.B) {
	const count = 1000
	text := `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" the next few words"}}`
	arguments := `{"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta",` +
		`"partial_json":"a line\\n"}}`
	chat := `{"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"m","system_fingerprint":"fp_1",` +
		`"choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}],"usage":null}`
	chatArguments := strings.Replace(chat, `"content":" word"`,
		`"tool_calls":[{"index":1,"function":{"arguments":"a line\\n"}}]`, 1)
	kinds := map[string]string{"text": text, "tool-call": arguments, "chat": chat, "chat-tool-call": chatArguments}
	for name, event := range kinds {
		events := slices.Concat(
			[]string{`{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","name":"Write"}}`},
			slices.Repeat([]string{event}, count), []string{lastEvent})
		taken := make(chan struct{}, 1)
		r, _ := newBenchRig(b, http2, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			for _, event := range events {
				flush(w, "event: delta\ndata: "+event+"\n\n")
				<-taken
			}
		})
		client := r.client(http2)
		fetch := func(url string) float64 {
			start := time.Now()
			response, err := client.Do(r.request(http.MethodPost, url, nil))
			require.NoError(b, err)
			for lines := bufio.NewScanner(response.Body); lines.Scan(); {
				if len(lines.Bytes()) == 0 {
					taken <- struct{}{}
				}
			}
			require.NoError(b, response.Body.Close())
			return time.Since(start).Seconds()
		}
		b.Run(name, func(b *testing.B) {
			var ratios []float64
			for b.Loop() {
				ratios = append(ratios, fetch(modelURL)/fetch(api+"/other"))
			}
			require.Equal(b, costOf(int64(len(ratios))), r.counted())
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ratios), "x-unmetered")
		})
	}
}

// BenchmarkBesideDirectTLS has a native client take turns between credd, a direct connection and a bare relay.
// The client, the origin, credd and a stand-in for netd's relay share this process and its CPUs.
func BenchmarkBesideDirectTLS(b *testing.B) {
	const large = 64 << 20
	block := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	for name, protocol := range map[string]string{"HTTP1": http1, "HTTP2": http2} {
		r, direct := newBenchRig(b, protocol, func(w http.ResponseWriter, r *http.Request) {
			for sent := 0; r.URL.Path == "/large" && sent < large; sent += len(block) {
				_, _ = w.Write(block)
			}
		})
		bare := throughBareRelay(b, r, protocol, direct.Transport.(*http.Transport).DialContext)
		clients := []*http.Client{r.client(protocol), direct, bare}
		// medians are in seconds: through credd, direct, and through the bare relay.
		medians := func(b *testing.B, path string) (ours, peer, floor float64) {
			var times [3][]float64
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
			return median(times[0]), median(times[1]), median(times[2])
		}
		b.Run(name+"/first-byte", func(b *testing.B) {
			ours, peer, _ := medians(b, "/")
			b.ReportMetric((ours-peer)*1e3, "ms-added")
			b.ReportMetric(ours/peer, "x-direct")
		})
		b.Run(name+"/download", func(b *testing.B) {
			ours, peer, floor := medians(b, "/large")
			b.ReportMetric(large/ours/1e6, "MB/s")
			b.ReportMetric(ours/peer, "x-direct")
			b.ReportMetric(floor/peer, "bare-x-direct")
		})
	}
}
