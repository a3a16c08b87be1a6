package scrub

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const key = "sk-made/up+key=?>~ 0123456789"

func pieces(texts ...string) io.Reader {
	var readers []io.Reader
	for _, text := range texts {
		readers = append(readers, strings.NewReader(text))
	}
	return io.MultiReader(readers...)
}

func read(t *testing.T, r io.Reader) string {
	all, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(all)
}

func TestEveryEncodingIsFound(t *testing.T) {
	s := New("other", key)
	for _, echo := range []string{
		key, url.QueryEscape(key), url.PathEscape(key), strings.ToLower(url.QueryEscape(key)), strings.ReplaceAll(key, "/", `\/`),
		hex.EncodeToString([]byte(key)), fmt.Sprintf("%X", key),
	} {
		assert.Equal(t, "<"+strings.Repeat("*", len(echo))+">", s.Text("<"+echo+">"))
	}
	for _, before := range []string{"", "a", "me", "me:"} {
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
			echo := encoding.EncodeToString([]byte(before + key + "!"))
			assert.Regexp(t, `^[^*]{0,4}\*{38,}[^*]{1,5}$`, s.Text(echo))
			assert.Regexp(t, `^[^*]{0,4}\*{38,}[^*]{1,11}$`, s.Text(url.QueryEscape(echo)))
		}
	}
	header := http.Header{"Location": {"/?" + url.QueryEscape(key)}, "X-Other": {"kept"}, "Etag": {"kept"}}
	s.Header(header)
	assert.Equal(t, http.Header{"Location": {"/?" + strings.Repeat("*", len(url.QueryEscape(key)))}, "Etag": {"kept"}}, header)
}

// An example is a text in which keys were planted, and what must become of it.
type example struct {
	keys       []string
	text, want string
}

// newExample draws from few letters, so that keys overlap themselves, each other and escapes.
func newExample(random *rand.Rand) (e example) {
	word := func(letters string, least, most int) string {
		b := make([]byte, least+random.IntN(most-least+1))
		for i := range b {
			b[i] = letters[random.IntN(len(letters))]
		}
		return string(b)
	}
	letters := []string{"ab", "ab%25", "abcdefgh0123/+ %\xff"}[random.IntN(3)]
	for range 1 + random.IntN(2) {
		e.keys = append(e.keys, word(letters, 1, 40))
	}
	for range 1 + random.IntN(3) {
		key := e.keys[random.IntN(len(e.keys))]
		echo := []string{key, key[:random.IntN(len(key))], hex.EncodeToString([]byte(key)), base64.StdEncoding.EncodeToString([]byte(word("xy", 0, 2) + key))}[random.IntN(4)]
		e.text += word(letters+"\n", 0, 35)
		for odds, i := 1+random.IntN(60), 0; i < len(echo); i++ {
			if random.IntN(odds) == 0 {
				e.text += fmt.Sprintf([]string{"%%%02x", "%%%02X"}[random.IntN(2)], echo[i])
			} else {
				e.text += echo[i : i+1]
			}
		}
	}
	want := []byte(e.text)
	for _, spelling := range New(e.keys...).spellings {
		for start := range want {
			copy(want[start:], strings.Repeat("*", max(longest(string(spelling), e.text[start:]), 0)))
		}
	}
	e.want = string(want)
	return e
}

// longest is the slow and plain way to match, and returns -1 if text does not start with spelling.
func longest(spelling, text string) int {
	if spelling == "" {
		return 0
	}
	best := -1
	for _, n := range []int{1, 3} {
		if len(text) >= n && (text[:n] == spelling[:1] || n == 3 && text[0] == '%' && strings.EqualFold(text[1:3], hex.EncodeToString([]byte(spelling[:1])))) {
			if rest := longest(spelling[1:], text[n:]); rest >= 0 {
				best = max(best, n+rest)
			}
		}
	}
	return best
}

// check allows only that the start of a key is seen, where a split came just after it.
func (e example) check(t *testing.T, got string, splits ...int) {
	if len(got) != len(e.want) {
		t.Fatalf("keys %q in %q, split at %v: got %q", e.keys, e.text, splits, got)
	}
	for i := range len(got) {
		if got[i] == e.want[i] {
			continue
		}
		early := slices.ContainsFunc(splits, func(at int) bool { return i < at && at <= i+len("%00")*maxUnheld })
		if got[i] != e.text[i] || !early {
			t.Fatalf("keys %q in %q, split at %v:\n got %q\nwant %q", e.keys, e.text, splits, got, e.want)
		}
	}
}

func TestEverySplitOfAStreamIsScrubbed(t *testing.T) {
	for seed := range uint64(1500) {
		random := rand.New(rand.NewPCG(seed, 0))
		e := newExample(random)
		s := New(e.keys...)
		require.Equal(t, e.want, s.Text(e.text), "keys %q", e.keys)
		var everywhere []int
		for i := range len(e.text) {
			j := i + random.IntN(len(e.text)-i)
			e.check(t, read(t, s.Reader(pieces(e.text[:i], e.text[i:]))), i)
			e.check(t, read(t, s.Reader(pieces(e.text[:i], e.text[i:j], e.text[j:]))), i, j)
			everywhere = append(everywhere, i)
		}
		got := read(t, iotest.OneByteReader(s.Reader(pieces(e.text))))
		e.check(t, got, everywhere...)
		require.Equal(t, got, s.Text(got), "no key is left whole")
	}
}

func TestAtMostThreeBytesOfAKeyGetOut(t *testing.T) {
	for i := range len(key) {
		for j := i; j < len(key); j++ {
			got := read(t, New(key).Reader(pieces(key[:i], key[i:j], key[j:])))
			require.Equal(t, strings.Repeat("*", len(key)-maxUnheld), got[maxUnheld:])
		}
	}
	assert.Equal(t, "sk-"+strings.Repeat("*", len(key)-3), read(t, New(key).Reader(iotest.OneByteReader(pieces(key)))))
}

func TestOnlyWhatLooksLikeAKeyIsHeldBack(t *testing.T) {
	for text, want := range map[string]string{"event\n\n": "event\n\n", "ends in sk-": "ends in sk-", "100%": "100%", "cut " + key[:20]: "cut "} {
		got, err := io.ReadAll(New(key).Reader(io.MultiReader(pieces(text), iotest.ErrReader(io.ErrUnexpectedEOF))))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.Equal(t, want, string(got))
	}
	assert.Equal(t, key[:20], read(t, New(key).Reader(pieces(key[:20]))))
}

// messages puts frames together again. A control frame comes out before the message that it interrupts.
func messages(wire io.Reader) (all []string, _ error) {
	f, message := &frames{source: bufio.NewReader(wire)}, ""
	for {
		if err := f.readHead(); err != nil {
			return all, err
		}
		var payload bytes.Buffer
		if _, err := io.CopyN(&payload, f.source, int64(f.left)); err != nil {
			return all, err
		}
		text := payload.String()
		if opcode := f.first & opcodeMask; opcode != 0 {
			text = fmt.Sprint(opcode, ":", text)
		}
		if f.first&controlFrame != 0 {
			all = append(all, text)
		} else if message += text; f.first&final != 0 {
			all, message = append(all, message), ""
		}
	}
}

func TestWebSocketMessagesAreScrubbedAcrossFrames(t *testing.T) {
	stars, padding := strings.Repeat("*", len(key)), strings.Repeat("x", maxFragment-10)
	wire := slices.Concat(
		frame(1, []byte("a "+key[:10])), frame(final|9, []byte(key)), frame(0, nil), frame(final, []byte(key[10:]+" b")),
		frame(final|2, []byte(padding+key+padding)), frame(final|1, []byte(key[:10])), frame(final|1, nil), frame(final|8, []byte("\x03\xe8")),
	)
	got, err := messages(New(key).WebSocket(iotest.HalfReader(bytes.NewReader(wire))))
	require.ErrorIs(t, err, io.EOF)
	assert.Equal(t, []string{"9:" + stars, "1:a " + stars + " b", "2:" + padding + stars + padding, "1:" + key[:10], "1:", "8:\x03\xe8"}, got)

	for _, unreadable := range []string{"\xc1\x01x", "\x81\x81abcdx", "\x89\x7e\x00\x01x"} {
		_, err := io.ReadAll(New(key).WebSocket(pieces(unreadable)))
		assert.ErrorIs(t, err, errFrame)
	}
}

func FuzzWebSocket(f *testing.F) {
	f.Add(slices.Concat(frame(1, []byte(key[:10])), frame(final|9, nil), frame(final, []byte(key[10:]))))
	s := New(key)
	f.Fuzz(func(t *testing.T, wire []byte) {
		got, _ := messages(s.WebSocket(bytes.NewReader(wire)))
		assert.NotContains(t, strings.Join(got, "\n"), key)
	})
}

func BenchmarkScrub(b *testing.B) {
	s, data := New(key), make([]byte, 32<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		s.search(data)
	}
}
