package tree

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRemovingWhatHasBeenListedSkipsNothing(t *testing.T) {
	path := t.TempDir()
	const count = 2000
	for i := range count {
		require.NoError(t, os.WriteFile(filepath.Join(path, fmt.Sprint("file-", i)), nil, 0o600))
	}
	directory, err := os.Open(path)
	require.NoError(t, err)
	defer directory.Close()

	visited := 0
	require.NoError(t, Each(int(directory.Fd()), func(e Entry) error {
		visited++
		return e.Remove(File)
	}))
	require.Equal(t, count, visited)
}
