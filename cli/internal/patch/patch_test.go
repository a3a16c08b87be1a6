package patch

import (
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAFilesContentsCannotStartAnotherPatch(t *testing.T) {
	line := rapid.SampledFrom([]string{
		"+diff --git a/x b/x\n", " text\n", "-\rdiff --git \n", "@@ -1 +1 @@ diff --git a\n",
	})
	section := rapid.Custom(func(t *rapid.T) string {
		return "diff --git a/a b/a\n" + strings.Join(rapid.SliceOf(line).Draw(t, "lines"), "")
	})
	rapid.Check(t, func(t *rapid.T) {
		sections := rapid.SliceOfN(section, 1, 5).Draw(t, "sections")
		require.Equal(t, sections, Split(strings.Join(sections, "")))
	})
}

func TestStat(t *testing.T) {
	rows := []Row{
		{Name: "a", Count: Count{Added: 2, Removed: 1}},
		{Name: "b\x1b", Count: Count{Binary: true}, Note: "  [!]"},
		{Name: "c", Count: Count{Added: 100}},
	}
	want := []string{
		" a     | 3 ++-",
		` b\x1b | Bin  [!]`,
		" and 1 more",
		" 3 files changed, 102 insertions(+), 1 deletion(-)",
	}
	assert.Equal(t, want, Stat(rows, 2))
}

// FuzzTerminalPatch shows that the only escapes that reach a terminal are our colours.
func FuzzTerminalPatch(f *testing.F) {
	f.Add("diff --git a/a b/a\n@@ -1 +1 @@\n-\x1b[8m\r\n+\u202e\xff\x9b")
	ours := regexp.MustCompile("(?m)^\x1b\\[(1|31|32|36)m|\x1b\\[m$|\r$")
	f.Fuzz(func(t *testing.T, text string) {
		require.Equal(t, text, strings.Join(Split(text), ""))
		require.False(t, strings.ContainsFunc(ours.ReplaceAllString(Colour(Visible(text)), ""), func(r rune) bool {
			return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control)
		}))
	})
}
