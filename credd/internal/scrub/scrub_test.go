package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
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

// key is any text, and token what an API's key looks like.
const key, token = `sk-made/up+key=?>~ 01%41"\n&456789`, "nk-made/up+key_0123456789abcdefghijklmnopqrstuvwxyz=="

func masker(keys ...string) Masker {
	s := New(keys...)
	return Masker{Current: func() *Scrubber { return s }, Found: func(string) {}}
}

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

func same(text string) string { return text }

func inJSON(text string) string {
	quoted, _ := json.Marshal(text) // A string cannot fail.
	return string(quoted[1 : len(quoted)-1])
}

func eachByte(format string) func(string) string {
	return func(text string) string {
		var out strings.Builder
		for _, b := range []byte(text) {
			fmt.Fprintf(&out, format, b)
		}
		return out.String()
	}
}

func wrapped(text string, width int, gap string) string {
	return string(bytes.Join(slices.Collect(slices.Chunk([]byte(text), width)), []byte(gap)))
}

// An encoding writes each group of `in` bytes as `out` symbols.
type encoding struct {
	encode  func([]byte) string
	in, out int
}

var (
	encodings = []encoding{
		{func(b []byte) string { return string(b) }, 1, 1},
		{hex.EncodeToString, 1, 2},
		{func(b []byte) string { return fmt.Sprintf("%X", b) }, 1, 2},
		{base64.StdEncoding.EncodeToString, 3, 4}, {base64.RawURLEncoding.EncodeToString, 3, 4},
	}
	escapings = []func(string) string{
		same,
		url.QueryEscape,
		url.PathEscape,
		inJSON,
		html.EscapeString,
		eachByte("%%%02x"),
		eachByte(`\u%04X`),
		eachByte("&#%d;"),
		func(text string) string { return strings.ReplaceAll(inJSON(text), "/", `\/`) },
		func(text string) string { return inJSON(inJSON(text)) },
		func(text string) string { return inJSON(url.PathEscape(text)) },
		func(text string) string { return url.PathEscape(url.PathEscape(text)) },
	}
	gaps = []string{"\n", "\r\n", "\n    ", " "}
)

func word(random *rand.Rand, letters string, most int) string {
	b := make([]byte, random.IntN(most+1))
	for i := range b {
		b[i] = letters[random.IntN(len(letters))]
	}
	return string(b)
}

// An echo is a text in which the bytes from start to end owe something to a key.
type echo struct {
	text       string
	start, end int
}

// newEcho surrounds a key with what a guest might choose, and then encodes, wraps and escapes it all.
func newEcho(random *rand.Rand, secret string, minWidth int) echo {
	before, after := word(random, `ab%\&; `, 40), word(random, `ab%\&; `, 40)
	chosen := random.IntN(len(encodings))
	e, escape := encodings[chosen], escapings[random.IntN(len(escapings))]
	text := e.encode([]byte(before + secret + after))
	start, end := len(before)*e.out/e.in, ((len(before)+len(secret))*e.out+e.in-1)/e.in
	if gap := gaps[random.IntN(len(gaps))]; chosen > 0 && random.IntN(2) == 0 {
		width := minWidth + random.IntN(80-minWidth)
		if strings.Contains(gap, " ") && strings.Contains(escape(" "), "+") {
			gap = "\n" // In a form, a space cannot be told from base64's own plus.
		}
		text = wrapped(text, width, gap)
		start += start / width * len(gap)
		end += (end - 1) / width * len(gap)
	}
	return echo{escape(text), len(escape(text[:start])), len(escape(text[:end]))}
}

func (e echo) check(t *testing.T, got string) {
	t.Helper()
	require.Len(t, got, len(e.text))
	require.Empty(t, strings.Trim(got[e.start:e.end], "*\r\n"), "in %q\ngot %q", e.text, got)
	require.Equal(t, e.text[:e.start], got[:e.start])
	require.Equal(t, e.text[e.end:], got[e.end:])
}

func cutAtRandom(random *rand.Rand, text string) (cut []string) {
	for most := 1 + random.IntN(len(text)); text != ""; {
		n := 1 + random.IntN(min(most, len(text)))
		cut, text = append(cut, text[:n]), text[n:]
	}
	return cut
}

func TestAKeyIsMaskedInEveryEncodingHoweverItIsCut(t *testing.T) {
	for _, secret := range []string{key, token} {
		m := masker("another-made-up-key", secret)
		for seed := range uint64(500) {
			random := rand.New(rand.NewPCG(seed, 0))
			pace, minWidth := Bulk, 8
			if seed%2 == 0 {
				pace, minWidth = Live, minWrapped
			}
			e := newEcho(random, secret, minWidth)
			e.check(t, m.Text(e.text))
			e.check(t, read(t, m.Reader(pieces(cutAtRandom(random, e.text)...), pace)))
		}
	}
}

func TestAKeyIsMaskedInAWordLongerThanAnyEcho(t *testing.T) {
	m := masker(token)
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		filler := strings.Repeat([]string{"x", `\\`}[seed%2], random.IntN(3*echoSizeStep))
		escaped := strings.ReplaceAll(token, "/", `\/`)
		e := echo{filler + escaped + filler, len(filler), len(filler) + len(escaped)}
		e.check(t, read(t, m.Reader(pieces(cutAtRandom(random, e.text)...), Pace(seed/2%2))))
		if filler != "" { // As at the start of a range.
			assert.NotContains(t, m.Text(e.text[1:]), "made")
		}
	}
}

// releases returns what a stream passes on after each piece.
func releases(m Masker, pace Pace, cut []string) (passed []string) {
	stream := m.NewStream(pace)
	for _, piece := range cut {
		passed = append(passed, string(stream.Next([]byte(piece))))
	}
	return append(passed, string(stream.Last(nil)))
}

// A guess is right for one of two keys of the same form, and wrong for the other.
func TestRightAndWrongGuessesGiveTheSameBytesAtTheSamePoints(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 1))
		secret := []string{key, token}[seed%2]
		other := strings.Map(func(r rune) rune {
			if 'a' <= r && r < 'z' || '0' <= r && r < '9' {
				return r + 1
			}
			return r
		}, secret)
		from := random.IntN(2) * random.IntN(len(secret)/2)
		guess := secret[from : from+1+random.IntN(len(secret)-from-1)]
		text := word(random, "ab \n{", 5) + newEcho(random, guess, 8).text + word(random, "ab \n}", 5)
		cut, pace := cutAtRandom(random, text), Pace(random.IntN(2))
		right := releases(masker(secret), pace, cut)
		require.Equal(t, releases(masker(other), pace, cut), right)
		require.Equal(t, text, strings.Join(right, ""))
	}
}

func TestWhatALiveStreamHoldsBack(t *testing.T) {
	long := strings.Repeat("A", minWrapped)
	for sent, want := range map[string]string{
		"data: " + long + "\n\n":     "",
		"data: " + long + "\r\n\r\n": "",
		`{"id":"` + long + `"}`:      "",
		"step 1 of 2\n":              "",
		"$ ":                         "",
		"got https://example.test/a/long/path/to/some/file.tar.gz\n": "", "50%\r": "", "\x00\x01": "",
		"ends in a wor":                     "wor",
		"cut " + token[:20]:                 token[:20],
		"a " + long + "\n":                  long + "\n",
		"a " + long + "\n" + long + "\nAA":  long + "\n" + long + "\nAA",
		strings.Repeat("x", 3*echoSizeStep): strings.Repeat("x", echoSizeStep),
	} {
		cutOff := io.MultiReader(pieces(sent), iotest.ErrReader(io.ErrUnexpectedEOF))
		got, err := io.ReadAll(masker(token).Reader(cutOff, Live))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.Equal(t, want, sent[len(got):])
	}
	assert.Equal(t, []string{"a line\n", "", "no end"}, releases(masker(key), Live, []string{"a line\n", "no end"}))
	assert.Equal(t, []string{"anything", ""}, releases(masker(), Live, []string{"anything"}))
}

func TestTextWithNoKeyIsLeftAlone(t *testing.T) {
	for _, text := range []string{
		"PostgreSQL", "post gres", "post\ngres", "postgre%", `postgre\u00`, "postgre&#",
		base64.StdEncoding.EncodeToString([]byte("postgrer")),
	} {
		assert.Equal(t, text, masker("postgres").Text(text))
	}
}

func TestEachKeyThatIsMaskedIsNamed(t *testing.T) {
	var found []string
	m := masker("other", token, "unused")
	m.Found = func(key string) { found = append(found, key) }
	header := http.Header{"Location": {"/?" + url.QueryEscape(token)}, "X-Other": {"dropped"}, "Etag": {"kept"}}
	m.Header(header)
	assert.Equal(t, http.Header{
		"Location": {"/?" + strings.Repeat("*", len(url.QueryEscape(token)))}, "Etag": {"kept"},
	}, header)
	slices.Sort(found)
	assert.Equal(t, []string{token, "other"}, slices.Compact(found))
}

func TestAKeyThatIsSetWhileAStreamLastsIsMasked(t *testing.T) {
	current := New()
	stream := Masker{Current: func() *Scrubber { return current }, Found: func(string) {}}.NewStream(Live)
	stream.Next([]byte("first\n"))
	current = New(token)
	assert.Equal(t, strings.Repeat("*", len(token))+"\n\n", string(stream.Next([]byte(token+"\n\n"))))
}

// FuzzStream shows that a key is scrubbed wherever it lies and however the stream is cut, and that nothing is lost
// around it.
func FuzzStream(f *testing.F) {
	f.Add("made-up-", `%6dade \u00e9 &amp; bWFkZS11`, uint8(3))
	m := masker(token)
	f.Fuzz(func(t *testing.T, before, after string, size uint8) {
		var cut []string
		for piece := range slices.Chunk([]byte(before+token+after), 1+int(size)) {
			cut = append(cut, string(piece))
		}
		passed := read(t, m.Reader(pieces(cut...), Pace(size%2)))
		require.Len(t, passed, len(before+token+after))
		require.Equal(t, strings.Repeat("*", len(token)), passed[len(before):][:len(token)])
	})
}

func BenchmarkScrub(b *testing.B) {
	const event = "event: delta\ndata: {\"type\":\"delta\",\"text\":\"Some words of a model's, and more.\"}\n\n"
	noise := make([]byte, 32<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for name, data := range map[string][]byte{
		"binary": noise, "base64": []byte(base64.StdEncoding.EncodeToString(noise)),
		"events":      bytes.Repeat([]byte(event), 400),
		"right-guess": bytes.Repeat([]byte(token[:50]), 600),
		"wrong-guess": bytes.Repeat([]byte(strings.ToUpper(token[:50])), 600),
	} {
		b.Run(name, func(b *testing.B) {
			s := New(token)
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				s.search(data)
			}
		})
	}
}
