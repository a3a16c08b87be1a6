package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/schemas/fsdjob"
)

type member struct {
	tar.Header
	text string
}

func file(name, text string) member {
	return member{tar.Header{Name: name, Size: int64(len(text))}, text}
}

func linkTo(name, target string, kind byte) member {
	return member{Header: tar.Header{Name: name, Linkname: target, Typeflag: kind}}
}

// pack lets a header claim more than follows.
func pack(members ...member) string {
	var archive strings.Builder
	out := tar.NewWriter(&archive)
	for _, m := range members {
		_ = out.WriteHeader(&m.Header)
		_, _ = out.Write([]byte(m.text))
	}
	_ = out.Close()
	return archive.String()
}

// saved is what `docker save` writes for these layers.
func saved(layers ...string) []member {
	var members []member
	var names, digests []string
	for i, layer := range layers {
		members = append(members, file(fmt.Sprint(i), layer))
		names = append(names, fmt.Sprintf(`"%d"`, i))
		digests = append(digests, fmt.Sprintf("%q", digest.FromString(layer)))
	}
	config := `{"rootfs": {"diff_ids": [` + strings.Join(digests, ",") + `]}, "config": {"User": "app"}}`
	manifest := `[{"Config": "config", "Layers": [` + strings.Join(names, ",") + `]}]`
	return append(members, file("config", config), file("manifest.json", manifest))
}

func scratch(t testing.TB) *os.File {
	file, err := os.CreateTemp(t.TempDir(), "")
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func try(t testing.TB, archive string) error {
	_, err := convert(fsdjob.ImageRequest{Architecture: "amd64"}, strings.NewReader(archive), scratch(t), scratch(t))
	return err
}

func TestWhatIsRefused(t *testing.T) {
	shell := file("./bin/sh", "text")
	require.NoError(t, try(t, pack(shell, linkTo("bin/ash", "bin/sh", tar.TypeLink))))
	require.NoError(t, try(t, pack(saved(pack(shell))...)))
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write([]byte(pack(shell)))
	require.NoError(t, packer.Close())
	packed.Bytes()[packed.Len()-6]++

	blob := "blobs/sha256/" + digest.FromString("{}").Hex()
	for message, archive := range map[string]string{
		"checksum":                  packed.String(),
		"more than 64 GiB":          pack(member{Header: tar.Header{Name: "bin/huge", Size: maxBytes + 1}}),
		"not a whole tar archive":   pack(member{Header: tar.Header{Name: "bin/cut", Size: 10}}),
		"empty":                     pack(),
		"no folder":                 pack(linkTo("bin", "bin", tar.TypeSymlink), shell),
		"which is no file":          pack(shell, linkTo("bin/ash", "../../etc/passwd", tar.TypeLink)),
		"over 4096 bytes":           pack(file("bin/"+strings.Repeat("a/", maxPath), "")),
		"at most 256":               pack(saved(slices.Repeat([]string{pack(shell)}, maxLayers+1)...)...),
		"digest in the image's":     pack(append(saved(pack(shell)), file("0", pack(file("bin/sh", "else"))))...),
		"does not match its digest": pack(file("manifest.json", `[{"Config": "`+blob+`"}]`), file(blob, "{ }")),
	} {
		assert.ErrorContains(t, try(t, archive), message)
	}
	s := newSpool(scratch(t))
	s.entriesLeft = 1
	_, _, err := s.read(strings.NewReader(pack(shell, shell)))
	assert.ErrorContains(t, err, "4194304 files")
}

// flat lays layers over each other, and lists the result as NAME=TEXT or NAME>TARGET.
func flat(t *testing.T, layers ...string) (listed []string) {
	s, root := newSpool(scratch(t)), newDir()
	for _, layer := range layers {
		entries, _, err := s.read(strings.NewReader(layer))
		require.NoError(t, err)
		require.NoError(t, root.addLayer(entries))
	}
	var archive bytes.Buffer
	require.NoError(t, root.writeTar(tar.NewWriter(&archive), s))
	in := tar.NewReader(&archive)
	for {
		header, err := in.Next()
		if err != nil {
			return listed
		}
		text, err := io.ReadAll(in)
		require.NoError(t, err)
		if header.Typeflag == tar.TypeReg {
			listed = append(listed, header.Name+"="+string(text))
		} else if header.Linkname != "" {
			listed = append(listed, header.Name+">"+header.Linkname)
		}
	}
}

func TestLayers(t *testing.T) {
	hardLinked := pack(file("a", "old"), linkTo("b", "a", tar.TypeLink))
	newFile := pack(file("a", "new"))
	assert.Equal(t, []string{"a=new", "b=old"}, flat(t, hardLinked, newFile), "a hard link keeps what it was made to")
	assert.Equal(t, []string{"b=old"}, flat(t, hardLinked, pack(file(".wh.a", ""))))
	assert.Equal(t, []string{"a=new"}, flat(t, pack(file("a/inner", "old")), newFile))

	symlinked := pack(linkTo("bin", "/usr/bin", tar.TypeSymlink))
	assert.Equal(t, []string{"bin>/usr/bin", "usr/bin/sh=1"}, flat(t, symlinked, pack(file("bin/sh", "1"))))

	climbing := pack(file("../../a", "1"), linkTo("up", "../..", tar.TypeSymlink), file("up/b", "2"))
	assert.Equal(t, []string{"a=1", "b=2", "up>../.."}, flat(t, climbing), "nothing leads above the root")

	withWhiteout := pack(file("a", "new"), file(".wh.a", ""))
	assert.Equal(t, []string{"a=new"}, flat(t, pack(file("a", "old")), withWhiteout), "it hides only lower layers")
}

func FuzzConvert(f *testing.F) {
	layer := pack(file("bin/sh", "text"), linkTo("bin/ash", "sh", tar.TypeSymlink), file("etc/.wh..wh..opq", ""))
	f.Add(layer)
	f.Add(pack(saved(layer, layer)...))
	f.Add(pack(file("oci-layout", ""), file("index.json", `{"manifests": [{"digest": "sha256:00"}]}`)))
	f.Fuzz(func(t *testing.T, archive string) {
		disk := scratch(t)
		if _, err := convert(fsdjob.ImageRequest{}, strings.NewReader(archive), scratch(t), disk); err == nil {
			magic := make([]byte, 2)
			_, _ = disk.ReadAt(magic, 1080)
			assert.Equal(t, "\x53\xef", string(magic))
		}
	})
}
