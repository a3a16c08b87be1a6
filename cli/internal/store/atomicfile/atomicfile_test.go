package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type record struct {
	Version int
	Text    string
}

func TestAFailedWriteLeavesTheOldFileAndNoScratch(t *testing.T) {
	writer := Writer{ScratchParent: t.TempDir()}
	path := filepath.Join(t.TempDir(), "record.json")
	require.NoError(t, Save(writer, path, record{Version: 1, Text: "old"}))

	errFull := errors.New("the disk is full")
	err := writer.Replace(path, func(file *os.File) error {
		_, err := file.WriteString(`{"half`)
		return errors.Join(err, errFull)
	})
	require.ErrorIs(t, err, errFull)
	loaded, err := Load[record](path, 1)
	require.NoError(t, err)
	assert.Equal(t, "old", loaded.Text)
	left, err := os.ReadDir(writer.ScratchParent)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestOnlyKnownVersionsAreLoaded(t *testing.T) {
	writer := Writer{ScratchParent: t.TempDir()}
	path := filepath.Join(t.TempDir(), "record.json")
	for version, known := range map[int]bool{0: false, 1: true, 2: true, 3: false} {
		require.NoError(t, Save(writer, path, record{Version: version}))
		_, err := Load[record](path, 2)
		if known {
			assert.NoError(t, err)
		} else {
			assert.Equal(t, &VersionError{Path: path, Found: version, Newest: 2}, err)
		}
	}
}
