package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"quoll/cli/internal/config/setting"
)

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const text = "# settings\nmemory = \"1.5 GiB\"\ncpus = \"3\"\nuser = 1000\n" +
		"timeout = 1.5\nallow = [\n  'Example.com',\n]\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	for _, saved := range []string{text, "\uFEFF" + text, crlf, strings.TrimSpace(text), utf16} {
		path := filepath.Join(t.TempDir(), "vm.toml")
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		layer, err := ReadFile(path)
		require.NoError(t, err)
		s, err := Defaults().With(layer)
		require.NoError(t, err)
		assert.EqualValues(t, 1536<<20, s.MemoryBytes)
		assert.Equal(t, 3, s.CPUs)
		assert.Equal(t, "1000", s.User)
		assert.Equal(t, 1500*time.Millisecond, s.Timeout())
		assert.Equal(t, []string{"example.com"}, s.Allow)
	}
}

func TestShares(t *testing.T) {
	home, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	t.Setenv("HOME", home)
	t.Chdir(home)
	require.NoError(t, os.Mkdir("a:b", 0o700))
	require.NoError(t, os.Symlink("a:b", "link"))
	for text, want := range map[string]Share{
		".":            {Host: home, Guest: home, Mode: "ro"},
		"~:RW":         {Host: home, Guest: home, Mode: "rw"},
		"~/a:b:/w/:rw": {Host: home + "/a:b", Guest: "/w", Mode: "rw"},
		"link:/w":      {Host: home + "/a:b", Guest: "/w", Mode: "ro"},
		"link":         {Host: home + "/a:b", Guest: home + "/link", Mode: "ro"},
	} {
		s, err := Defaults().With(NewLayer(setting.Values{KeyShare: {text}}))
		require.NoError(t, err, text)
		assert.Equal(t, []Share{want}, s.Shares, text)
	}
}

func TestSecrets(t *testing.T) {
	typed := []string{"A@Api.test", "A@https://api.test/", "A@other.test:8443", "B@host:8080", "C@[2001:db8::1]"}
	s, err := Defaults().With(NewLayer(setting.Values{KeySecret: typed}))
	require.NoError(t, err)
	want := []string{"api.test:443", "other.test:8443", "host.quoll.internal:8080", "[2001:db8::1]:443"}
	assert.Equal(t, want, s.Grants())
	for _, text := range []string{"A", "@api.test", "A@", "A@public", "A@10.0.0.0/8", "A@http://api.test"} {
		_, err := Defaults().With(NewLayer(setting.Values{KeySecret: {text}}))
		assert.Error(t, err, text)
	}
}
