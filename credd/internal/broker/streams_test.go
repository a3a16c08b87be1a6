package broker

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
)

// withFakeClock also fails at once if everything waits for everything else.
func withFakeClock(t *testing.T, test func(t *testing.T, guest, origin string)) {
	inEveryPairing(t, func(t *testing.T, guest, origin string) {
		synctest.Test(t, func(t *testing.T) {
			t.Cleanup(func() { time.Sleep(time.Minute) }) // A server lingers before it closes.
			test(t, guest, origin)
		})
	})
}

func expect(t *testing.T, r io.Reader, text string) {
	t.Helper()
	got := make([]byte, len(text))
	_, err := io.ReadFull(r, got)
	require.NoError(t, err)
	require.Equal(t, text, string(got))
}

func TestEachEventArrivesBeforeTheNextIsSentHoweverLongThatTakes(t *testing.T) {
	withFakeClock(t, func(t *testing.T, guest, origin string) {
		events, cancelled := make(chan string), make(chan bool)
		r := newRig(t, origin, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(15 * time.Minute)
			encoding := r.Header.Get("Accept-Encoding")
			packer := newPacker(encoding, w)
			w.Header().Set("Content-Encoding", encoding)
			flush(w, "")
			for {
				select {
				case event := <-events:
					_, _ = io.WriteString(packer, event)
					_ = packer.Flush()
					flush(w, "")
				case <-r.Context().Done():
					cancelled <- true
					return
				}
			}
		})
		for _, encoding := range []string{"identity", "gzip", "deflate", "br", "zstd"} {
			ctx, cancel := context.WithCancel(t.Context())
			request := r.request("GET", api, nil).WithContext(ctx)
			request.Header.Set("Accept-Encoding", encoding)
			response, err := r.client(guest).Do(request)
			require.NoError(t, err)
			body := &lazyUnpacker{encoding: encoding, source: response.Body}
			for _, event := range []string{"data: a\n\n", "a line\n", `{"no":"end"}`} {
				events <- event
				expect(t, body, event)
				time.Sleep(15 * time.Minute)
			}
			events <- "data: " + key + "\n\n"
			if encoding == "identity" {
				expect(t, body, "data: "+strings.Repeat("*", len(key))+"\n\n")
			} else {
				rest, err := io.ReadAll(body)
				require.Error(t, err)
				require.Empty(t, rest)
				require.Equal(t, audit.ReasonCutOff, r.journal()[len(r.journal())-1].Reason)
			}
			cancel()
			<-cancelled
			_ = response.Body.Close()
		}
	})
}

func TestALargeUploadArrivesWhole(t *testing.T) {
	sent := make([]byte, 5<<20)
	_, _ = rand.Read(sent)
	withFakeClock(t, func(t *testing.T, guest, origin string) {
		r := newRig(t, origin, func(w http.ResponseWriter, r *http.Request) {
			got, _ := io.ReadAll(r.Body)
			fmt.Fprintf(w, "%x", sha256.Sum256(got))
		})
		ofUnknownLength := io.MultiReader(bytes.NewReader(sent))
		assert.Contains(t, r.do(r.client(guest), r.request("POST", api, ofUnknownLength)),
			fmt.Sprintf("200 %x", sha256.Sum256(sent)))
	})
}

func TestATwoWayStreamAndItsTrailers(t *testing.T) {
	withFakeClock(t, func(t *testing.T, guest, origin string) {
		r := newRig(t, origin, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			flush(w, "")
			word := make([]byte, 5)
			for {
				if _, err := io.ReadFull(r.Body, word); err != nil {
					break
				}
				flush(w, string(word))
			}
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0 "+r.Trailer.Get("Sum"))
		})
		body, send := io.Pipe()
		request := r.request("POST", api, body)
		request.Trailer = http.Header{"Sum": {"sum"}}
		go fmt.Fprint(send, "ping\n")
		response, err := r.client(guest).Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		expect(t, response.Body, "ping\n")
		time.Sleep(15 * time.Minute)
		fmt.Fprint(send, "pong\n")
		expect(t, response.Body, "pong\n")
		require.NoError(t, send.Close())
		_, err = io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.Equal(t, "0 sum", response.Trailer.Get("Grpc-Status"))
	})
}

func TestWebSocket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		saw, closed := make(chan string, 1), make(chan error, 1)
		r := newRig(t, http2, func(w http.ResponseWriter, r *http.Request) {
			saw <- r.Header.Get("Authorization")
			conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{
				CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1,
			})
			if err != nil {
				return
			}
			conn.SetReadLimit(-1)
			for {
				kind, message, err := conn.Read(t.Context())
				if err != nil {
					closed <- err
					return
				}
				if string(message) == "close" {
					_ = conn.Close(4001, key)
					return
				}
				_ = conn.Write(t.Context(), kind, append(message, key...))
			}
		})
		dial := func() *websocket.Conn {
			options := &websocket.DialOptions{
				HTTPClient:      r.client(http1),
				HTTPHeader:      http.Header{"Authorization": {placeholder}},
				CompressionMode: websocket.CompressionContextTakeover,
			}
			//nolint:bodyclose // The body is the connection.
			conn, response, err := websocket.Dial(t.Context(), "wss://api.test", options)
			require.NoError(t, err)
			require.Equal(t, http.StatusSwitchingProtocols, response.StatusCode)
			require.Equal(t, key, <-saw)
			conn.SetReadLimit(-1)
			return conn
		}
		conn, stars := dial(), strings.Repeat("*", len(key))
		for _, message := range []string{placeholder, strings.Repeat("é", 200_000)} {
			require.NoError(t, conn.Write(t.Context(), websocket.MessageText, []byte(message)))
			_, answer, err := conn.Read(t.Context())
			require.NoError(t, err)
			require.Equal(t, message+stars, string(answer))
			time.Sleep(15 * time.Minute)
		}
		require.NoError(t, conn.Close(4000, "done"))
		assert.ErrorIs(t, <-closed, websocket.CloseError{Code: 4000, Reason: "done"})

		conn = dial()
		require.NoError(t, conn.Write(t.Context(), websocket.MessageText, []byte("close")))
		_, _, err := conn.Read(t.Context())
		assert.ErrorIs(t, err, websocket.CloseError{Code: 4001, Reason: stars})
	})
}

type endless struct{ read *atomic.Int64 }

func (e endless) Read(p []byte) (int, error) {
	if e.read.Add(int64(len(p))) > 64<<20 {
		return 0, io.EOF
	}
	return len(p), nil
}

func TestASideThatDoesNotReadStopsTheOther(t *testing.T) {
	inEveryPairing(t, func(t *testing.T, guest, origin string) {
		var down, up atomic.Int64
		r := newRig(t, origin, func(w http.ResponseWriter, _ *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			_, _ = io.Copy(w, endless{&down})
		})
		response, err := r.client(guest).Do(r.request("POST", api, endless{&up}))
		require.NoError(t, err)
		defer response.Body.Close()
		for last := int64(-1); down.Load()+up.Load() != last; time.Sleep(100 * time.Millisecond) {
			last = down.Load() + up.Load()
		}
		assert.Less(t, max(down.Load(), up.Load()), int64(8<<20)) // Most of it is in the test's own client and server.
	})
}

func TestExchangesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int64
		release := make(chan bool)
		r := newRig(t, http2, func(w http.ResponseWriter, _ *http.Request) {
			started.Add(1)
			flush(w, "")
			<-release
		})
		client := r.client(http2)
		for range maxExchanges + 1 {
			go r.do(client, r.request("GET", api, nil))
			time.Sleep(time.Minute) // By then it counts only for the memory that it holds.
			synctest.Wait()
		}
		assert.EqualValues(t, maxExchanges, started.Load())
		close(release)
		synctest.Wait()
		assert.EqualValues(t, maxExchanges+1, started.Load())
	})
}
