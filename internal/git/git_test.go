package git

import (
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestEditsAndChangesAgreeWithTheIndex uses names that would end a line, a field or a quoted string.
func TestEditsAndChangesAgreeWithTheIndex(t *testing.T) {
	dir := t.TempDir()
	env := []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	g := Local(t.Context(), "git", dir, env)
	require.NoError(t, g.Run("init", "--quiet"))
	id, err := g.Pipe("contents", "hash-object", "-w", "--stdin")
	require.NoError(t, err)
	id = strings.TrimSpace(id)
	name := rapid.SampledFrom([]string{"a", "b c", ":100644", "\"q\\", "new\nline", "tab\t", "\xff", "é"})
	path := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(name, 1, 3).Draw(t, "names"), "/")
	})
	entry := rapid.SampledFrom([]Entry{{ModeFile, id}, {ModeExecutable, id}, {ModeLink, id}})
	treeOf := func(t *rapid.T) string {
		require.NoError(t, g.Run("read-tree", "--empty"))
		require.NoError(t, g.SetIndex(rapid.MapOfN(path, entry, 0, 6).Draw(t, "entries"), id))
		tree, err := g.Line("write-tree")
		require.NoError(t, err)
		return tree
	}
	rapid.Check(t, func(t *rapid.T) {
		from, to := treeOf(t), treeOf(t)
		changes, err := g.Changes(from, to)
		require.NoError(t, err)
		expected, err := g.List(from)
		require.NoError(t, err)
		edits := Entries{}
		for _, change := range changes {
			require.Equal(t, expected[change.Path], change.Old)
			edits[change.Path] = change.New
			expected[change.Path] = change.New
		}
		edited, err := g.Edit(from, edits)
		require.NoError(t, err)
		require.Equal(t, to, edited)
		maps.DeleteFunc(expected, func(_ string, e Entry) bool { return e == Entry{} })
		listed, err := g.List(to)
		require.NoError(t, err)
		require.Equal(t, expected, listed)
	})
}

func FuzzReadChanges(f *testing.F) {
	ids := EmptyTree("sha1") + " " + EmptyTree("sha1")
	f.Add("a b\n:000000 100644 " + ids + " A\x00new\x00:100644 100644 " + ids + " R100\x00from\x00to\x00")
	f.Fuzz(func(t *testing.T, output string) {
		changes, _ := ParseChanges(output) // The changes before a syntax error must be sound too.
		for _, change := range changes {
			require.Contains(t, output, change.Path+"\x00")
			require.NotContains(t, change.Path+change.OldPath, "\x00")
		}
	})
}
