package review

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// randomEdit changes a few lines. They all differ, so there is only one way to compare the result with them.
func randomEdit(random *rand.Rand, base []string) []byte {
	var text strings.Builder
	for i, line := range base {
		switch random.IntN(25) {
		case 0:
		case 1:
			fmt.Fprintf(&text, "changed %d %d\n", i, random.IntN(2))
		case 2:
			fmt.Fprintf(&text, "inserted %d %d\n%s", i, random.IntN(2), line)
		default:
			text.WriteString(line)
		}
	}
	if random.IntN(8) == 0 {
		return []byte(strings.TrimSuffix(text.String(), "\n"))
	}
	return []byte(text.String())
}

func TestTextMergesAsGitMergesIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	dir := t.TempDir()
	var merges, conflicts int
	for range 400 {
		var lines []string
		for i := range random.IntN(30) {
			lines = append(lines, fmt.Sprintln("line", i))
		}
		base, ours, theirs := []byte(strings.Join(lines, "")), randomEdit(random, lines), randomEdit(random, lines)
		for name, text := range map[string][]byte{"base": base, "ours": ours, "theirs": theirs} {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
		}
		git := exec.CommandContext(t.Context(), "git", "merge-file", "-p", "ours", "base", "theirs")
		git.Dir, git.Env = dir, []string{"HOME=" + dir}
		want, err := git.Output()
		merged, clean := mergeText(base, ours, theirs)
		require.Equal(t, err == nil, clean, "%q\n%q\n%q", base, ours, theirs)
		if clean {
			require.Equal(t, string(want), string(merged))
			merges++
		} else {
			conflicts++
		}
	}
	require.Greater(t, min(merges, conflicts), 50)
}

// FuzzMergeText shows that a change comes through whole if the other side has made none, or the same.
func FuzzMergeText(f *testing.F) {
	f.Add([]byte("a\nb\n@@ -1,1\nc"), []byte("+++ b\n\\ b\na\n\nc\n"), []byte("a\n"))
	f.Fuzz(func(t *testing.T, base, changed, other []byte) {
		for _, sides := range [][2][]byte{{base, changed}, {changed, base}, {changed, changed}} {
			merged, clean := mergeText(base, sides[0], sides[1])
			require.True(t, clean)
			require.Equal(t, string(changed), string(merged))
		}
		one, oneClean := mergeText(base, changed, other)
		two, twoClean := mergeText(base, other, changed)
		require.Equal(t, oneClean, twoClean)
		require.Equal(t, one, two)
	})
}
