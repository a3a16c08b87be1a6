package layer

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/fsd/internal/tree"
	"quoll/schemas/job"
)

// FuzzMark shows that a mark gives back the path that the guest chose, and that a damaged one leads nowhere outside the share.
func FuzzMark(f *testing.F) {
	f.Add("a/b\nc", []byte("100644 hash\n../x"))
	folder := f.TempDir()
	top, err := os.Open(folder)
	require.NoError(f, err)
	defer top.Close()
	l, err := Open(int(top.Fd()), "test")
	require.NoError(f, err)
	defer l.Close()
	f.Fuzz(func(t *testing.T, text string, damaged []byte) {
		path, err := tree.Split(text)
		if err != nil {
			return
		}
		host := job.State{Mode: tree.File | 0o644, Hash: "hash"}
		require.NoError(t, l.Mark(path, host))
		found, state := readMark(l.mark(path))
		require.True(t, slices.Equal(path, found) && state == host)
		require.NoError(t, os.WriteFile(folder+"/marks/"+l.mark(path).Name, damaged, 0o600))
		found, _ = readMark(l.mark(path))
		require.True(t, found == nil || filepath.IsLocal(strings.Join(found, "/")))
		require.NoError(t, l.Unmark(path))
	})
}
