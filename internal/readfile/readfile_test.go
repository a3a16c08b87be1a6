package readfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheLimitIsExact(t *testing.T) {
	path := filepath.Join(t.TempDir(), "five")
	require.NoError(t, os.WriteFile(path, []byte("12345"), 0o600))
	for name, read := range map[string]func(int64) ([]byte, error){
		"Regular":    func(limit int64) ([]byte, error) { return Regular(path, limit) },
		"FileOrPipe": func(limit int64) ([]byte, error) { return FileOrPipe(path, limit) },
		"All":        func(limit int64) ([]byte, error) { return All(strings.NewReader("12345"), path, limit) },
	} {
		data, err := read(5)
		require.NoError(t, err, name)
		assert.Equal(t, "12345", string(data), name)
		_, err = read(4)
		assert.Equal(t, &TooLargeError{path, 4}, err, name)
	}
}

func TestRegularRefusesWhatCouldBlock(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	for _, path := range []string{fifo, "/dev/zero", t.TempDir()} {
		_, err := Regular(path, MaxSettings)
		assert.ErrorContains(t, err, path+" is not a regular file")
	}
	data, err := Regular(os.DevNull, MaxSettings)
	require.NoError(t, err)
	assert.Empty(t, data)
	_, err = Regular(fifo+".missing", MaxSettings)
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestAPipeIsReadToItsEnd(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	text := strings.Repeat("more than a pipe holds\n", 10_000)
	go func() {
		defer w.Close()
		_, _ = w.WriteString(text)
	}()
	data, err := FileOrPipe(fmt.Sprint("/dev/fd/", r.Fd()), MaxSettings)
	require.NoError(t, err)
	assert.Equal(t, text, string(data))
}
