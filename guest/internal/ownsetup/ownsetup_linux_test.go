package ownsetup

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/bundle"
)

type entry struct{ name, merge, text string }

func install(t *testing.T, home string, entries ...entry) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Mode: 0o644, Size: int64(len(e.text))}
		header.PAXRecords = map[string]string{bundle.MergeRecord: e.merge}
		require.NoError(t, writer.WriteHeader(header))
		_, err := writer.Write([]byte(e.text))
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	require.NoError(t, Install(home, &archive))
}

func TestWhatTheGuestWroteOutlastsTheUsersSetUp(t *testing.T) {
	home := t.TempDir()
	guests := map[string]string{"notes.md": "remembered\n", "config.toml": "trusted = true\n", "skill": "the guest's"}
	for name, text := range guests {
		require.NoError(t, os.WriteFile(filepath.Join(home, name), []byte(text), 0o644))
	}
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(home, name)) // One that is missing is empty.
		return string(text)
	}
	for _, version := range []string{"first", "second"} {
		install(t, home,
			entry{"notes.md", bundle.MergeMarkdown, version},
			entry{"config.toml", bundle.MergeKeys, version + " = '" + bundle.HomeMark + "/x'"},
			entry{"skill", "", version},
			entry{"dir/" + version, "", ""})
	}
	assert.Regexp(t, `^<!--.*\nsecond\n<!--.*\nremembered\n$`, read("notes.md"))
	assert.Equal(t, "second = '"+home+"/x'\ntrusted = true\n", read("config.toml"))
	assert.Equal(t, "second", read("skill"))
	assert.NoFileExists(t, filepath.Join(home, "dir/first"))

	install(t, home)
	assert.Equal(t, guests,
		map[string]string{"notes.md": read("notes.md"), "config.toml": read("config.toml"), "skill": read("skill~")})
	assert.NoDirExists(t, filepath.Join(home, "dir"))
}
