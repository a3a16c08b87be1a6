package filter

import (
	"flag"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/ipc/terminalwire"
)

var seed = flag.Uint64("filter-seed", 1, "the seed of the random outputs")

// st is the string terminator.
const st = "\x1b\\"

var drawing = []string{
	"plain\ttext\r\n", "é ✳ 漢 😀", "\a\b\x0e\x0f", "\x1b[m", "\x1b[1;38;2;255;0;10;48:5:17;4:3m", "\x1b[12;40H",
	"\x1b[2J", "\x1b[3J", "\x1b[K", "\x1b[2;24r", "\x1b[r", "\x1b[s", "\x1b[u", "\x1b[4h", "\x1b[?1049h",
	"\x1b[?1006;1000l", "\x1b[?2026h", "\x1b[?2004h", "\x1b[5 q", "\x1b[22;0;0t", "\x1b[>1u", "\x1b[<u",
	"\x1b[>4;2m", "\x1b[!p", "\x1b7", "\x1bM", "\x1b=", "\x1b(0", "\x1b(B", "\x1bc", "\x1b]0;✳ a title\a",
	"\x1b]2;a title" + st, "\x1b]8;id=a;https://example.com/a?b" + st, "\x1b]8;;" + st,
	"\x1b]4;1;rgb:ff/00/00\a", "\x1b]112\a", "\x1b]9;4;1;50\a", "\x1bP0;1q\"1;1;2;2#0;2;0;0;0#0~~-" + st,
}

var questions = []string{
	"\x1b[c", "\x1b[>c", "\x1b[>q", "\x1b[6n", "\x1b[?u", "\x1b[?2026$p", "\x1b[18t", "\x1b]11;?\a",
	"\x1b]10;?" + st, "\x1bP$q q" + st, "\x1b_Ga=T,f=100,t=d;AAAA" + st,
}

var acting = []string{
	// The clipboard is read.
	"\x1b]52;c;?\a", "\x1b]52;;?" + st, "\x1b]052;c;?\a", "\x1b]5\x002;c;?\a", "\x1b]52;c;AAAA;?\a",
	"\x1b]5522;type=read;dGV4dA==" + st, "\x1b[?5522h",
	// Files, programs and notifications.
	"\x1b]1337;File=name=YQ==:AAAA\a", "\x1b]1337;Copy=:AAAA\a", "\x1b]5113;ac=send;id=a" + st,
	"\x1b_Ga=T,t=f;L2E=" + st, "\x1b_Gt=d,t=t;L2E=" + st, "\x1b]7;file://host/a\a", "\x1b]8;;file:///a\a",
	"\x1b]8;;ssh://a\a", "\x1b]9;a\a", "\x1b]777;notify;a;b\a", "\x1b]633;E;a\a", "\x1b]50;?\a",
	"\x1bP@kitty-cmd{}" + st,
	// Reports that hold text, or the screen.
	"\x1b[21t", "\x1b[20t", "\x1b[021t", "\x1b[21;0t", "\x05", "\x1bZ", "\x1bP$qa;b" + st, "\x1bP+q6162" + st,
	"\x1b[1;1;1;1;1;1*y", "\x1b]10;?;a\a",
	// Multiplexers, the window, the printer, keys and the encoding.
	"\x1bPtmux;\x1b\x1b]1337;a\a" + st, "\x1bP\x1b]52;c;?\a" + st, "\x1bP1000p" + st, "\x1b]83;exec a\a",
	"\x1b[8;1;1t", "\x1b[?3h", "\x1b[5i", "\x1b[2h", "\x1bP1;1|17/6162" + st, "\x1b%@", "\x1b G", "\x18",
	"\x1b^a" + st, "\x1bXa" + st, "\x1b]0;a\u009c\u009d52;c;?\a", "\x1b]0;a\x9d52;c;?\a",
}

func pass(queries bool, pieces ...string) (drawn, clipboard string) {
	f := Filter{Queries: queries}
	for _, piece := range pieces {
		out := f.Pass([]byte(piece))
		drawn += string(out.Drawn)
		if out.Clipboard != nil {
			clipboard = string(out.Clipboard)
		}
	}
	return drawn, clipboard
}

func TestWhatDrawsPassesAsItIs(t *testing.T) {
	for _, text := range drawing {
		drawn, _ := pass(false, text)
		assert.Equal(t, text, drawn)
	}
}

func TestQuestionsPassOnlyIfTheCommandGetsTheAnswers(t *testing.T) {
	for _, text := range questions {
		drawn, _ := pass(true, text)
		assert.Equal(t, text, drawn)
		drawn, _ = pass(false, text)
		assert.Empty(t, drawn, "%q", text)
	}
}

func TestWhatActsOnTheHostIsDropped(t *testing.T) {
	for _, text := range acting {
		drawn, clipboard := pass(true, "a"+text+"b")
		assert.Equal(t, "ab", drawn+clipboard, "%q", text)
	}
}

func TestWhatIsRewritten(t *testing.T) {
	for text, want := range map[string]string{
		"\x1b[?25;3;1049h":  "\x1b[?25;1049h",
		"\u009d52;c;?\a":    "52;c;?\a",
		"\x9b21t":           "\uFFFD21t",
		"\xe2\x1b[21t\x9c":  "\uFFFD\uFFFD",
		"\x1b\x00]52;c;?\a": "",
		"\x1b[2\n1t":        "\n",
		"\x1b[2é":           "é",
		"**\x18B00":         "**B00",
	} {
		drawn, _ := pass(true, text)
		assert.Equal(t, want, drawn, "%q", text)
	}
}

func TestAWriteToTheClipboardIsSetApart(t *testing.T) {
	drawn, clipboard := pass(true, "a\x1b]52;c;YW\nJj\ab")
	assert.Equal(t, "ab", drawn)
	assert.Equal(t, "\x1b]52;c;YWJj\a", clipboard)
}

func TestEverySequenceIsBounded(t *testing.T) {
	for _, c := range []struct {
		start, filler, end string
		limit              int
	}{
		{"\x1b[", ";", "m", maxControlSequence},
		{"\x1b[?", "1;", "h", maxControlSequence},
		{"\x1b]0;", "a", "\a", maxText},
		{"\x1b]52;c;", "A", "\a", terminalwire.MaxSequence},
		{"\x1bPq", "~", st, terminalwire.MaxSequence},
	} {
		drawn, clipboard := pass(true, c.start, strings.Repeat(c.filler, 100), c.end)
		assert.NotEmpty(t, drawn+clipboard, "%q", c.start)

		var f Filter
		out := f.Pass([]byte(c.start + strings.Repeat(c.filler, c.limit+1)))
		assert.Empty(t, out.Drawn)
		assert.LessOrEqual(t, len(f.sequence), terminalwire.MaxSequence)
		out = f.Pass([]byte(c.end + "after"))
		assert.Equal(t, "after", string(out.Drawn)+string(out.Clipboard), "%q", c.start)
	}
}

// These say what a terminal may get, apart from the filter's own rules and more coarsely.
var (
	wholeSequence = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]` +
		`|\](0|1|2|4|8|9;4|1[012]|104|11[012])(;\P{Cc}*)?(\a|\x1b\\)` +
		`|(P[\d;$]*q|_G)[ -~]*\x1b\\` +
		`|[#%()*+]?[0-9=>A-Mc])`)
	forbidden  = regexp.MustCompile(`\x1b(\[0*(2[01]|[1-9])(;[\d;]*)?t|\[[\d;?]*i|_G[^;\x1b]*t=[^d]|%@)`)
	onlyAWrite = regexp.MustCompile(`^(\x1b\]52;\w*;[A-Za-z0-9+/=]*(\a|\x1b\\))?$`)
)

// requireHarmless cuts output into pieces. Each answer must be harmless by itself,
// since another stream's may follow it.
func requireHarmless(t *testing.T, output []byte, size int) {
	t.Helper()
	f := Filter{Queries: true}
	var joined []byte
	for piece := range slices.Chunk(output, size) {
		out := f.Pass(piece)
		require.True(t, utf8.Valid(out.Drawn), "%q", output)
		require.False(t, forbidden.Match(out.Drawn), "%q", output)
		require.True(t, onlyAWrite.Match(out.Clipboard), "%q", output)
		for _, r := range string(wholeSequence.ReplaceAll(out.Drawn, nil)) {
			require.True(t, !unicode.IsControl(r) || '\a' <= r && r <= 0x0f, "%q", output)
		}
		joined = append(joined, out.Drawn...)
	}
	whole, _ := pass(true, string(output))
	require.Equal(t, whole, string(joined), "the cuts made a difference to %q", output)
	again, _ := pass(true, whole)
	require.Equal(t, whole, again, "dropping made a new sequence of %q", output)
}

func TestRandomOutputIsHarmlessHoweverItIsCut(t *testing.T) {
	dice := rand.New(rand.NewPCG(*seed, 0))
	parts := slices.Concat(drawing, questions, acting, []string{"\x1b]52;c;YWJj\a"})
	for range 3000 {
		var output []byte
		for range 8 {
			part := parts[dice.IntN(len(parts))]
			cut := dice.IntN(len(part) + 1)
			anyByte := string([]byte{byte(dice.Uint32())})
			choices := []string{part, part[:cut], part[cut:], anyByte}
			output = append(output, choices[dice.IntN(len(choices))]...)
		}
		requireHarmless(t, output, 1+dice.IntN(20))
	}
}

func TestRandomDrawingArrivesExactlyAmongWhatIsDropped(t *testing.T) {
	dice := rand.New(rand.NewPCG(*seed, 1))
	for range 1000 {
		var output, want string
		for range 8 {
			part := drawing[dice.IntN(len(drawing))]
			want += part
			output += part + acting[dice.IntN(len(acting))]
		}
		cut := dice.IntN(len(output))
		drawn, _ := pass(true, output[:cut], output[cut:])
		require.Equal(t, want, drawn)
	}
}

func FuzzFilter(f *testing.F) {
	for _, text := range slices.Concat(drawing, questions, acting) {
		f.Add([]byte(text), uint8(2))
	}
	f.Fuzz(func(t *testing.T, output []byte, size uint8) { requireHarmless(t, output, 1+int(size)) })
}

func BenchmarkColouredText(b *testing.B) {
	chunk := []byte(strings.Repeat("\x1b[1;32mok\x1b[0m a line of a build's output, with a name and a time\r\n", 900))
	var f Filter
	b.SetBytes(int64(len(chunk)))
	for b.Loop() {
		f.Pass(chunk)
	}
}
