package review

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/fsd/internal/layer"
	"quoll/schemas/clone"
	"quoll/schemas/fsdjob"
)

var anID = strings.Repeat("ab", 20)

func openDir(t testing.TB, dir string) int {
	file, err := os.Open(dir)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return int(file.Fd())
}

func writeFiles(t testing.TB, dir string, files map[string]string) {
	for name, contents := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o644))
	}
}

// FuzzRefs shows that nothing in a description of refs could be read as an option or a second line.
func FuzzRefs(f *testing.F) {
	f.Add("ref: refs/heads/a\n", "# pack-refs\n"+anID+" refs/tags/v1\n^"+anID+"\n",
		anID+"\n", anID+" "+anID+" A <a> 1 +0000\tWIP\n")
	dir := f.TempDir()
	opened, err := layer.Open(openDir(f, dir), "test")
	require.NoError(f, err)
	r := New(openDir(f, f.TempDir()), opened, nil)
	f.Fuzz(func(t *testing.T, head, packed, loose, stashes string) {
		writeFiles(t, dir+"/top/.git", map[string]string{
			"HEAD":            head,
			"packed-refs":     packed,
			"refs/heads/a":    loose,
			"logs/refs/stash": stashes,
		})
		found, err := r.Refs(fsdjob.GitDir{Path: ".git", Head: "HEAD"})
		require.NoError(t, err)
		ids := append([]string{found.Head, found.Index, found.Work}, found.Stashes...)
		for _, ref := range found.Refs {
			require.Regexp(t, `^refs/(heads|tags)/[^ \n\x00]+$`, ref.Name)
			ids = append(ids, ref.ID)
		}
		require.Regexp(t, `^[0-9a-f]*$`, strings.Join(ids, ""))
		require.Empty(t, found.LFS)
		require.Empty(t, found.Path)
		if loose == anID+"\n" {
			require.Contains(t, found.Refs, clone.Ref{Name: "refs/heads/a", ID: anID})
		}
	})
}

func TestAClonesChangesAreCheckedAsASharesWouldBe(t *testing.T) {
	host := t.TempDir()
	writeFiles(t, host, map[string]string{
		"asleep/config":    "",
		"asleep/objects/x": "",
		"asleep/refs/x":    "",
		"bare/HEAD":        "",
		"bare/objects/x":   "",
		"bare/refs/x":      "",
	})
	protected := []string{
		".envrc",
		"src/.VSCode/tasks.json",
		"tools/hooks/pre-commit",
		"bare/hooks/post-update",
		"new/config",
		"asleep/HEAD",
	}
	var changes []fsdjob.Change
	for _, path := range append([]string{
		"src/main.go",
		"config",
		"src/hooks/use.js",
		"bare/description",
		".idea/allowed",
	}, protected...) {
		changes = append(changes, fsdjob.Change{Path: path, After: fsdjob.State{Mode: syscall.S_IFREG}})
	}
	how := fsdjob.Judgement{
		Protect:   []string{"/tools/hooks"},
		Unprotect: []string{".idea"},
		Signs:     []string{"new/HEAD", "new/objects", "new/refs", "asleep/HEAD"},
	}
	var reported []string
	require.NoError(t, ReportProtected(openDir(t, host), how, changes, func(c fsdjob.Change) error {
		reported = append(reported, c.Path)
		return nil
	}))
	assert.Equal(t, protected, reported)
}
