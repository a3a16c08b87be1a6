package report

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzEscape(f *testing.F) {
	f.Add("plain é \x1b[2J\u009b\u202e\xff'\n")
	controlsTerminal := func(r rune) bool {
		return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
	}
	f.Fuzz(func(t *testing.T, text string) {
		escaped := Escape(text)
		require.True(t, utf8.ValidString(escaped))
		require.False(t, strings.ContainsFunc(escaped, controlsTerminal))
		require.Equal(t, escaped, Escape(escaped))
	})
}
