package console

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPathsAsTerminalsDropThem(t *testing.T) {
	for _, dropped := range []string{
		`/a/it's 1.png`, `/a/it\'s\ 1.png `, `'/a/it'\''s 1.png' `, `"/a/it's 1.png"`, "file:///a/it's%201.png\r\n",
	} {
		assert.Equal(t, "/a/it's 1.png", onePath(dropped), dropped)
	}
	for _, text := range []string{"", "a.png", "look at /a.png", "/a.png\r/b.png", "https://example.test/a.png", "''"} {
		assert.Empty(t, onePath(text), text)
	}
}

func FuzzOnePath(f *testing.F) {
	f.Add(`'/a/it'\''s 1.png'`)
	f.Fuzz(func(t *testing.T, text string) {
		path := onePath(text)
		require.True(t, path == "" || filepath.IsAbs(path))
	})
}

func TestOnlyAnImageIsRead(t *testing.T) {
	dir := t.TempDir()
	const png = "\x89PNG\r\n\x1a\n"
	for name, text := range map[string]string{"image": png, "key.png": "made-up", "huge": png} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	require.NoError(t, os.Symlink("image", filepath.Join(dir, "link.png")))
	require.NoError(t, os.Truncate(filepath.Join(dir, "huge"), maxImage+1))
	for name, want := range map[string]string{"image": png, "key.png": "", "link.png": "", "missing": "", ".": ""} {
		data, err := readImage(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, want, string(data), name)
	}
	_, err := readImage(filepath.Join(dir, "huge"))
	assert.Error(t, err)
}

func TestOnlyALinkToTheWebIsShown(t *testing.T) {
	c := &Console{}
	fmt.Fprint(linkWriter{c}, "https://example.test/a\nfile:///etc/passwd\nhttps://a\x1b[2J\nhttps://")
	fmt.Fprintln(linkWriter{c}, strings.Repeat("a", maxLink))
	assert.Equal(t, "https://example.test/a", c.Link())
}
