package review

import (
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"quoll/cli/internal/patch"
	"quoll/schemas/fsdjob"
)

// FuzzPatch shows that no name or contents can hide text on a terminal, or make up a line of the summary.
func FuzzPatch(f *testing.F) {
	f.Add("a \"b\"\n\x1b", "@@ -0,0 +1 @@\n+\x1b[1A\r\u202e\xff\r\n")
	f.Fuzz(func(t *testing.T, name, hunks string) {
		c := Change{Name: name}
		c.After = fsdjob.State{Mode: syscall.S_IFREG, Hash: "hash"}
		c.Patch = hunks
		c.Problem = name
		summary := Summary([]Change{c})
		require.Equal(t, 1, strings.Count(summary, "\n"))
		shown := strings.ReplaceAll(patch.Visible(Patch(c))+summary, "\r\n", "")
		require.False(t, strings.ContainsFunc(shown, func(r rune) bool {
			return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control)
		}))
	})
}
