package review

import (
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"quoll/cli/internal/patch"
)

// FuzzPatch shows that no name or contents can hide text on a terminal, or make up a line of the summary.
func FuzzPatch(f *testing.F) {
	f.Add("a \"b\"\n\x1b", "@@ -0,0 +1 @@\n+\x1b[1A\r\u202e\xff\r\n")
	f.Fuzz(func(t *testing.T, name, hunks string) {
		c := Change{Name: name}
		c.After.Mode, c.After.Hash, c.Patch, c.Problem = syscall.S_IFREG, "hash", hunks, name
		summary := Summary([]Change{c})
		require.Equal(t, 1, strings.Count(summary, "\n"))
		require.False(t, strings.ContainsFunc(strings.ReplaceAll(patch.Visible(Patch(c))+summary, "\r\n", ""), func(r rune) bool {
			return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control)
		}))
	})
}
