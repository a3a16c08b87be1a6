package keyboard

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// decode returns the keys and pastes of some reads, and all their bytes.
func decode(reads ...string) (meant, raw string) {
	var readers []io.Reader
	for _, read := range reads {
		readers = append(readers, strings.NewReader(read))
	}
	keys := NewReader(io.MultiReader(readers...))
	for {
		event, err := keys.Next()
		if err != nil {
			return meant, raw
		}
		raw += string(event.Raw)
		switch event.Kind {
		case Key:
			meant += string(rune(event.Key))
		case Paste:
			meant += "<" + event.Pasted() + ">"
		}
	}
}

func TestKeysInEveryProtocol(t *testing.T) {
	for sent, want := range map[string]string{
		"a\x16\r":                        "a\x16\r",
		"\x1b[118;5u\x1b[118;5:3u":       "\x16",
		"\x1b[118;133u":                  "\x16",
		"\x1b[27;5;93~":                  "\x1d",
		"\x1b[118;6u\x1b[118u\x1b[A":     "",
		"\x1bP\x10\x11":                  "\x10\x11",
		"x\x1b[200~/a b\x16\x1b[201~y":   "x</a b\x16>y",
		"\x1b[200~never closed \x16 ...": "",
	} {
		meant, raw := decode(sent)
		assert.Equal(t, want, meant, "%q", sent)
		assert.Equal(t, sent, raw)
	}
}

var replies = []string{
	"\x1b[0n", "\x1b[?62;4c", "\x1b[12;93R", "\x1b[?5u", "\x1b[>4;2m", "\x1b[?2004;1$y", "\x1b[I",
	"\x1b]11;rgb:aaaa/aaaa/aaaa\a", "\x1b]4;1;rgb:a/a/a\x1b\\", "\x1bP>|once always\x1b\\", "\x1b_Gi=1;OK\x1b\\",
}

func TestNoReplyIsAKeyHoweverItIsSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := strings.Join(rapid.SliceOf(rapid.SampledFrom(replies)).Draw(t, "replies"), "") + "n\r"
		var reads []string
		for rest := sent; rest != ""; {
			size := rapid.IntRange(1, len(rest)).Draw(t, "size")
			reads, rest = append(reads, rest[:size]), rest[size:]
		}
		meant, raw := decode(reads...)
		require.Equal(t, "n\r", meant)
		require.Equal(t, sent, raw)
	})
}

func FuzzFilter(f *testing.F) {
	f.Add([]byte(strings.Join(replies, "a") + "\x1b[200~x\x1b[201~\x1b[118;5u"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		for _, in := range []io.Reader{bytes.NewReader(sent), iotest.OneByteReader(bytes.NewReader(sent))} {
			passed, err := io.ReadAll(&Filter{Keys: NewReader(in), Replace: func(e Event) ([]byte, error) {
				if e.Kind == Paste {
					return Bracket(e.Pasted()), nil
				}
				return e.Raw, nil
			}})
			require.NoError(t, err)
			require.Equal(t, string(sent), string(passed))
		}
	})
}
