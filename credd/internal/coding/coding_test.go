package coding

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/credd/internal/scrub"
)

const key = "made-up-key-0123456789"

var (
	names    = []string{"gzip", "deflate", "br", "zstd"}
	scrubber = scrub.New(key)
)

// pack flushes after each piece.
func pack(name string, pieces ...[]byte) []byte {
	var out bytes.Buffer
	var w interface {
		io.WriteCloser
		Flush() error
	}
	switch name {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "deflate":
		w = zlib.NewWriter(&out)
	case "br":
		w = brotli.NewWriterLevel(&out, 1)
	default:
		w, _ = zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	}
	for _, piece := range pieces {
		_, _ = w.Write(piece) // A buffer cannot fail.
		_ = w.Flush()
	}
	_ = w.Close()
	return out.Bytes()
}

// unpack returns as much as can be decoded.
func unpack(name string, data []byte) []byte {
	g := newGate(body(name, bytes.NewReader(data), 0), io.Discard, func(Outcome) {})
	decoder, err := codings[name].open(g.rewind(), maxWindow)
	if err != nil {
		return nil
	}
	plain, _ := io.ReadAll(io.LimitReader(decoder, 8<<20))
	return plain
}

func body(name string, source io.Reader, length int64) Body {
	masker := scrub.Masker{Current: func() *scrub.Scrubber { return scrubber }, Found: func(string) {}}
	return Body{Source: source, Coding: codings[name], Length: length, Masker: masker, Cut: func(string) {}}
}

func check(t *testing.T, b Body) (Outcome, []byte, error) {
	checked, err := NewPool().Check(t.Context(), b)
	if err != nil {
		return 0, nil, err
	}
	defer checked.Close()
	got, err := io.ReadAll(checked)
	return checked.Outcome, got, err
}

// A trickle gives reads of random sizes.
type trickle struct {
	source io.Reader
	random *rand.Rand
	most   int
}

func (r trickle) Read(p []byte) (int, error) {
	return r.source.Read(p[:min(len(p), 1+r.random.IntN(r.most))])
}

func TestABodyArrivesAsItWasSentOrWithoutAnyOfAKey(t *testing.T) {
	for seed := range uint64(240) {
		random := rand.New(rand.NewPCG(seed, 0))
		name, hasKey := names[seed%4], seed%3 > 0
		size := random.IntN([]int{100, 100, 5000, 600_000}[random.IntN(4)])
		plain := make([]byte, size)
		for i := range plain {
			plain[i] = "xyz \n}"[random.IntN(6)]
		}
		at := random.IntN(size + 1)
		if hasKey {
			plain = slices.Insert(plain, at, []byte(key)...)
		}
		// Flushes fall inside the key too.
		cut := min(len(plain), at+random.IntN(len(key)))
		sent := pack(name, plain[:at/2], plain[at/2:cut], plain[cut:])
		source := trickle{bytes.NewReader(sent), random, 1 + len(sent)/(1+random.IntN(50))}
		b := body(name, source, []int64{-1, int64(len(sent))}[random.IntN(2)])
		b.Events = b.Length < 0 && random.IntN(2) == 0

		outcome, got, err := check(t, b)
		switch {
		case !hasKey:
			require.NoError(t, err, seed)
			require.Equal(t, sent, got, seed)
		case outcome == Masked:
			require.NoError(t, err, seed)
			require.Equal(t, strings.Replace(string(plain), key, strings.Repeat("*", len(key)), 1), string(got), seed)
		default:
			require.ErrorIs(t, err, ErrKey, seed)
			require.LessOrEqual(t, len(unpack(name, got)), at, seed)
		}
	}
}

func TestAKeyOutsideTheCompressedDataIsFound(t *testing.T) {
	var named bytes.Buffer
	w := gzip.NewWriter(&named)
	w.Comment = key
	require.NoError(t, w.Close())
	skippableHeader := []byte{0x50, 0x2a, 0x4d, 0x18, byte(len(key)), 0, 0, 0}
	skippable := slices.Concat(skippableHeader, []byte(key), pack("zstd", []byte("text")))
	for name, sent := range map[string][]byte{"gzip": named.Bytes(), "zstd": skippable} {
		outcome, got, err := check(t, body(name, iotest.OneByteReader(bytes.NewReader(sent)), -1))
		require.NoError(t, err)
		assert.Equal(t, Masked, outcome)
		assert.NotContains(t, string(got), key)
	}
}

func TestWhatCannotBeCheckedIsRefused(t *testing.T) {
	text := pack("deflate", []byte("text"))
	hugeWindow := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 15 << 3, 1, 0, 0}
	for i, c := range []struct {
		name string
		sent []byte
	}{
		{"deflate", slices.Concat(text, text)},
		{"deflate", text[:len(text)-1]},
		{"deflate", slices.Concat(text, make([]byte, maxPadding+1))},
		{"gzip", []byte("plain text, in truth")}, {"zstd", hugeWindow},
		{"deflate", slices.Concat(text[:2], bytes.Repeat([]byte{0, 0, 0, 0xff, 0xff}, 2*knownLag/5))},
	} {
		source := trickle{bytes.NewReader(c.sent), rand.New(rand.NewPCG(1, 1)), 5000}
		_, got, err := check(t, body(c.name, source, int64(len(c.sent))))
		require.Error(t, err, i)
		assert.Empty(t, unpack(c.name, got))
	}
}

func TestLargeWindowsShareOnePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool()
		offer := func() (string, func()) {
			header := http.Header{"Accept-Encoding": {"zstd, gzip, br"}}
			release := pool.Offer(header)
			return header.Get("Accept-Encoding"), release
		}
		var releases []func()
		for range poolSize / usualWindow {
			offered, release := offer()
			assert.Equal(t, "zstd, gzip, br", offered)
			releases = append(releases, release)
		}
		offered, _ := offer()
		assert.Equal(t, "gzip", offered)

		done := make(chan error, 1)
		go func() {
			checked, err := pool.Check(t.Context(), body("zstd", bytes.NewReader(pack("zstd", []byte("text"))), -1))
			if err == nil {
				err = checked.Close()
			}
			done <- err
		}()
		synctest.Wait()
		assert.Empty(t, done)
		releases[0]()
		assert.NoError(t, <-done)
	})
}

// FuzzCheck holds that whatever an origin sends, the guest gets no key, and all of it if there is no error and no key.
func FuzzCheck(f *testing.F) {
	for i, name := range names {
		f.Add(uint8(i), pack(name, []byte("a\n\n"), []byte(key)))
		f.Add(uint8(i), pack(name, []byte("text")))
	}
	f.Fuzz(func(t *testing.T, choice uint8, sent []byte) {
		name := names[choice%4]
		if len(unpack(name, sent)) > 1<<20 {
			return
		}
		b := body(name, iotest.OneByteReader(bytes.NewReader(sent)), -1)
		b.Events = choice&4 != 0
		outcome, got, err := check(t, b)
		if outcome != Masked {
			assert.True(t, err != nil || bytes.Equal(sent, got))
			got = unpack(name, got)
		}
		assert.NotContains(t, string(got), key)
	})
}

// FuzzEnvelopes holds that they are passed on unchanged, as far as they are passed on.
func FuzzEnvelopes(f *testing.F) {
	packed := pack("gzip", []byte("text"))
	f.Add(slices.Concat([]byte("\x00\x00\x00\x00\x01a\x01\x00\x00\x00"), []byte{byte(len(packed))}, packed,
		[]byte{0x80, 0}))
	f.Fuzz(func(t *testing.T, sent []byte) {
		got, err := io.ReadAll(NewPool().Envelopes(t.Context(), body("gzip", bytes.NewReader(sent), -1)))
		assert.True(t, bytes.HasPrefix(sent, got) && (err != nil || len(got) == len(sent)))
	})
}
