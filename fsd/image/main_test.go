package main

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tryArchive(t *testing.T, spoil func([]byte), headers ...tar.Header) error {
	t.Helper()
	var archive bytes.Buffer
	packed := gzip.NewWriter(&archive)
	out := tar.NewWriter(packed)
	for _, header := range headers {
		require.NoError(t, out.WriteHeader(&header))
	}
	_, _ = out.Close(), packed.Close() // A header may claim more than follows.
	spoil(archive.Bytes())
	disk, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	require.NoError(t, err)
	defer disk.Close()
	return convert(&archive, disk)
}

func TestConvert(t *testing.T) {
	whole, file := func([]byte) {}, tar.Header{Name: "./bin/sh"}
	require.NoError(t, tryArchive(t, whole, file, tar.Header{Name: "bin/ash", Typeflag: tar.TypeLink, Linkname: "bin/sh"}))
	assert.ErrorContains(t, tryArchive(t, func(data []byte) { data[len(data)-6]++ }, file), "checksum")
	assert.ErrorContains(t, tryArchive(t, whole, tar.Header{Name: "bin/huge", Size: maxBytes + 1}), "more than 64 GiB")
	assert.ErrorContains(t, tryArchive(t, whole, tar.Header{Name: "bin/cut", Size: 10}), "not a whole tar archive")
	assert.ErrorContains(t, tryArchive(t, whole, tar.Header{Name: "manifest.json"}), "docker export")
	assert.ErrorContains(t, tryArchive(t, whole), "empty")
}
