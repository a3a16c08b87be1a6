package paths

import (
	"path"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestTheShortcutsMatchAsTheLibraryDoes(t *testing.T) {
	part := rapid.SampledFrom([]string{"a", "b", "é", "]", "^", "*", "?", "[ab]", "[^a]", `\a`, `\*`, `\\`})
	letter := rapid.RuneFrom([]rune(`abé]^*\`))
	rapid.Check(t, func(t *rapid.T) {
		var pattern string
		for _, p := range rapid.SliceOfN(part, 0, 3).Draw(t, "pattern") {
			pattern += p
		}
		for _, name := range rapid.SliceOfN(rapid.StringOfN(letter, 0, 3, -1), 50, 50).Draw(t, "names") {
			want, err := path.Match(pattern, name)
			require.NoError(t, err)
			require.Equal(t, want, matches(pattern, name), name)
		}
	})
}
