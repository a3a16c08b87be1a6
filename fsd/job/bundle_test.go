package main

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/schemas/fsdjob"
)

func namesIn(t *testing.T, dir string) []string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// FuzzUnpack shows that a bundle makes nothing but its top, and touches nothing outside the directory.
func FuzzUnpack(f *testing.F) {
	for _, headers := range [][]tar.Header{
		{
			{Name: "copy/", Typeflag: tar.TypeDir},
			{Name: "copy/a", Typeflag: tar.TypeSymlink, Linkname: "../../outside"},
			{Name: "copy/a/canary"},
		},
		{{Name: "copy", Typeflag: tar.TypeSymlink, Linkname: "../outside/canary"}, {Name: "copy"}},
		{{Name: "../outside/new"}},
		{{Name: "copy", Mode: 0o6777}},
	} {
		var stream bytes.Buffer
		writer := tar.NewWriter(&stream)
		for _, header := range headers {
			require.NoError(f, writer.WriteHeader(&header))
		}
		f.Add(stream.Bytes())
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		top := t.TempDir()
		host := filepath.Join(top, "host")
		outside := filepath.Join(top, "outside")
		require.NoError(t, os.Mkdir(host, 0o755))
		require.NoError(t, os.Mkdir(outside, 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(outside, "canary"), []byte("canary"), 0o644))
		dir, err := os.Open(host)
		require.NoError(t, err)
		defer dir.Close()

		limits := fsdjob.Limits{Bytes: 1 << 20, Files: 100}
		_ = unpackBundle(bytes.NewReader(stream), int(dir.Fd()), limits) // Most fail.

		if info, err := os.Lstat(filepath.Join(host, "copy")); err == nil {
			assert.Zero(t, info.Mode()&^(os.ModePerm|os.ModeDir|os.ModeSymlink))
		}
		assert.Subset(t, []string{"copy"}, namesIn(t, host))
		assert.Equal(t, []string{"canary"}, namesIn(t, outside))
		canary, err := os.ReadFile(filepath.Join(outside, "canary"))
		require.NoError(t, err)
		assert.Equal(t, "canary", string(canary))
	})
}
