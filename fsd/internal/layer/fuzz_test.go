package layer

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/fsd/internal/tree"
	"quoll/schemas/fsdjob"
)

// FuzzMark shows that a mark gives back the path and the text that it was given, and that a
// damaged one leads nowhere outside the share.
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
		state := fsdjob.State{Mode: tree.File | 0o644, Hash: fmt.Sprintf("%x", sha256.Sum256(damaged))}
		base := Version{State: state, Stamp: "stamp", Text: damaged, IsText: true}
		require.NoError(t, l.Mark(path, base))
		mark := recordEntry(l.marks, path)
		found, read := readRecord(mark, withText)
		require.True(t, slices.Equal(path, found) && read.State == base.State && read.Stamp == base.Stamp)
		require.True(t, read.IsText && bytes.Equal(read.Text, damaged))
		require.NoError(t, os.WriteFile(folder+"/marks/"+mark.Name, damaged, 0o600))
		found, _ = readRecord(mark, withText)
		require.True(t, found == nil || filepath.IsLocal(strings.Join(found, "/")))
		require.NoError(t, l.Unmark(path))
	})
}
