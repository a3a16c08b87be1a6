package broker

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A file is served with ranges, in chunks of random sizes.
type file struct {
	encoding string
	data     []byte
	seed     uint64
}

type chunker struct {
	http.ResponseWriter
	random *rand.Rand
}

func (c chunker) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := 1 + c.random.IntN(min(len(rest), max(20, len(p)/4)))
		flush(c.ResponseWriter, string(rest[:n]))
		rest = rest[n:]
	}
	return len(p), nil
}

func (f *file) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("Content-Encoding", f.encoding)
	if r.Header.Get("Range") == "" && f.seed%2 == 0 {
		w.Header().Set("Content-Length", fmt.Sprint(len(f.data)))
	}
	http.ServeContent(chunker{w, rand.New(rand.NewPCG(f.seed, 1))}, r, "", time.Time{}, bytes.NewReader(f.data))
}

// A part is what the guest got from an offset on.
type part struct {
	start int
	data  []byte
}

func partsOf(t *testing.T, response *http.Response) (parts []part) {
	add := func(contentRange string, body io.Reader) {
		var p part
		_, _ = fmt.Sscanf(contentRange, "bytes %d-", &p.start) // A whole body has none.
		p.data, _ = io.ReadAll(body)                           // The guest keeps what came before a cut.
		parts = append(parts, p)
	}
	mediaType, parameters, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	if mediaType != "multipart/byteranges" {
		add(response.Header.Get("Content-Range"), response.Body)
		return parts
	}
	reader := multipart.NewReader(response.Body, parameters["boundary"])
	for {
		next, err := reader.NextRawPart()
		if err == io.EOF {
			return parts
		}
		require.NoError(t, err)
		add(next.Header.Get("Content-Range"), next)
	}
}

func randomRanges(random *rand.Rand, near, size int) string {
	var items []string
	for range 1 + random.IntN(2)*random.IntN(4) {
		start := min(size-1, max(0, near+random.IntN(120)-40))
		if random.IntN(5) == 0 {
			start = random.IntN(size)
		}
		items = append(items, []string{
			fmt.Sprintf("%d-%d", start, start+random.IntN(12)),
			fmt.Sprintf("%d-%d", random.IntN(start+1), start),
			fmt.Sprintf("%d-", start),
			fmt.Sprintf("-%d", size-start),
		}[random.IntN(4)])
	}
	return "bytes=" + strings.Join(items, ",")
}

func noise(random *rand.Rand, size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = "0123456789abcdef \n{}"[random.IntN(20)]
	}
	return data
}

var spellings = []string{
	key,
	url.QueryEscape(key),
	hex.EncodeToString([]byte(key)),
	strings.ReplaceAll(key, "/", `\/`),
	base64.StdEncoding.EncodeToString([]byte(key))[:39],
	base64.StdEncoding.EncodeToString([]byte(key))[:33] + "\r\n" +
		base64.StdEncoding.EncodeToString([]byte(key))[33:39],
}

func TestTheGuestCannotPutAKeyTogetherFromRangesAndChunks(t *testing.T) {
	inEveryPairing(t, func(t *testing.T, guest, origin string) {
		var served atomic.Pointer[file]
		r := newRig(t, origin, func(w http.ResponseWriter, r *http.Request) { served.Load().ServeHTTP(w, r) })
		client := r.client(guest)
		for seed := range uint64(60) {
			random := rand.New(rand.NewPCG(seed, 0))
			encoding, echo := encodings[max(0, random.IntN(7)-2)], spellings[random.IntN(len(spellings))]
			before := append(noise(random, random.IntN(2)*random.IntN(12_000)), ' ')
			after := noise(random, random.IntN(2)*random.IntN(12_000))
			f := &file{encoding, pack(encoding, slices.Concat(before, []byte(echo), after)), seed}
			served.Store(f)
			stars := regexp.MustCompile(`[^\r\n]`).ReplaceAllString(echo, "*")
			want := slices.Concat(before, []byte(stars), after)
			for range 12 {
				request := r.request("GET", api, nil)
				ranges := randomRanges(random, len(before)*len(f.data)/len(want), len(f.data))
				request.Header.Set("Range", ranges)
				response, err := client.Do(request)
				require.NoError(t, err)
				require.Equal(t, 2, response.StatusCode/100, ranges)
				for _, p := range partsOf(t, response) {
					if got := response.Header.Get("Content-Encoding"); packers[got] != nil {
						require.Equal(t, http.StatusOK, response.StatusCode,
							"a compressed body that holds a key has no ranges")
						p.data = unpack(got, p.data)
						require.LessOrEqual(t, len(p.data), len(before))
					}
					require.Equal(t, string(want[p.start:][:len(p.data)]), string(p.data), "seed %d, %s", seed, ranges)
				}
				require.NoError(t, response.Body.Close())
			}
		}
	})
}

func TestAPartThatWasNotWidenedIsRefused(t *testing.T) {
	r := newRig(t, http1, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Range"] = r.URL.Query()["range"]
		w.WriteHeader(http.StatusPartialContent)
		fmt.Fprint(w, key[:20])
	})
	for _, c := range []struct{ field, asked, sent string }{
		{"Request-Range", "bytes=0-19", "bytes 0-19/29"},
		{"Range", "bytes=+0-19", "bytes 0-19/29"},
		{"Range", "bytes=0-19", "bytes 0-19/29"},
		{"Range", "bytes=0-19", "0-19/29"},
		{"Range", "bytes=9-28", "bytes 9-28/29"},
		{"Range", "bytes=0-19", "bytes 0-19/*"},
		{"Range", "bytes=0-19", ""},
		{"Range", "bytes=0-28", "bytes 0-28/29"},
	} {
		request := r.request("GET", api+"?range="+url.QueryEscape(c.sent), nil)
		request.Header.Set(c.field, c.asked)
		assert.NotContains(t, r.do(r.client(http1), request), key[:4], c)
	}
}

// A guess beside a key compresses better the more of it is right.
func TestNoCompressedSizeTellsOfAGuess(t *testing.T) {
	filler := noise(rand.New(rand.NewPCG(1, 1)), 3<<20/2)
	r := newRig(t, http2, func(w http.ResponseWriter, r *http.Request) {
		var size int
		_, _ = fmt.Sscan(r.URL.Query().Get("filler"), &size)
		plain := slices.Concat(filler[:size], []byte(" "+key+" "+r.URL.Query().Get("guess")))
		(&file{"gzip", pack("gzip", plain), 0}).ServeHTTP(w, r)
	})
	client := r.client(http2)
	for _, size := range []int{0, len(filler)} {
		for _, c := range [][2]string{{"GET", ""}, {"HEAD", ""}, {"GET", "bytes=0-9"}, {"HEAD", "bytes=0-9"}} {
			request := r.request(c[0], fmt.Sprintf("%s?filler=%d&guess=%s", api, size, url.QueryEscape(key[:20])), nil)
			request.Header.Set("Range", c[1])
			response, err := client.Do(request)
			require.NoError(t, err)
			body, err := io.ReadAll(response.Body)
			require.NoError(t, response.Body.Close())
			assert.Empty(t, response.Header.Get("Content-Range"))
			if response.Header.Get("Content-Encoding") != "" {
				assert.Empty(t, response.Header.Get("Content-Length"), c)
				assert.True(t, bytes.HasPrefix(filler[:size], unpack("gzip", body)))
				assert.Equal(t, c[0] == "GET", err != nil, "it is cut off")
			} else {
				assert.Equal(t, " "+strings.Repeat("*", len(key))+" "+key[:20], string(body))
			}
		}
	}
}

func envelope(flags byte, message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message))), message...)
}

func TestEachGRPCMessageArrivesBeforeTheNextIsSent(t *testing.T) {
	withFakeClock(t, func(t *testing.T, guest, origin string) {
		messages := make(chan []byte)
		r := newRig(t, origin, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/grpc+proto")
			w.Header().Set("Grpc-Encoding", "gzip")
			flush(w, "")
			for message := range messages {
				flush(w, string(message))
			}
		})
		response, err := r.client(guest).Do(r.request("POST", api, nil))
		require.NoError(t, err)
		defer response.Body.Close()
		for _, message := range [][]byte{
			envelope(0, []byte("word")),
			envelope(0, nil),
			envelope(0, []byte(key)),
			envelope(1, pack("gzip", []byte("word"))),
		} {
			messages <- message
			expect(t, response.Body, strings.ReplaceAll(string(message), key, strings.Repeat("*", len(key))))
		}
		messages <- envelope(1, pack("gzip", []byte(key)))
		close(messages)
		rest, err := io.ReadAll(response.Body)
		require.Error(t, err)
		assert.Empty(t, rest)
	})
}
