package imagebuild

import (
	"archive/tar"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// packed lists what a builder would get of the directory that a script fills.
func packed(t *testing.T, script string, tree Tree) ([]string, error) {
	tree.Dir = filepath.Join(t.TempDir(), "context")
	require.NoError(t, os.Mkdir(tree.Dir, 0o700))
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = tree.Dir
	require.NoError(t, cmd.Run())

	var archive bytes.Buffer
	p := packer{archive: tar.NewWriter(&archive)}
	if err := p.addTree("c", tree); err != nil {
		return nil, err
	}
	assert.NotContains(t, archive.String(), "made-up-key")
	var names []string
	reader := tar.NewReader(&archive)
	for header, err := reader.Next(); err == nil; header, err = reader.Next() {
		names = append(names, header.Name)
	}
	return names, nil
}

func TestWhatIsIgnoredOrOutsideNeverReachesABuilder(t *testing.T) {
	names, err := packed(t, `mkdir -p ../outside logs/deep src held
		for file in ../outside/key logs/a src/.env held/file; do echo made-up-key >$file; done
		touch logs/deep/kept src/main
		ln -s ../outside dir-link
		ln -s ../outside/key file-link
		mkfifo pipe`, Tree{
		Ignore:    []byte("\ufeff# A comment.\r\n/logs\r\n**/.env \r\n!logs/*/kept\r\n"),
		Withholds: func(name string) bool { return name == "held" },
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"c", "c/dir-link", "c/file-link", "c/logs/deep/kept", "c/src", "c/src/main"}, names)
}

func TestAContextThatCannotBeSentIsRefused(t *testing.T) {
	_, err := packed(t, "dd if=/dev/null of=large bs=1048576 seek=8193 2>/dev/null", Tree{})
	require.ErrorContains(t, err, "more than 8G")
	_, err = packed(t, "true", Tree{Ignore: []byte("[")})
	require.ErrorContains(t, err, ".dockerignore")
	_, err = packed(t, "true", Tree{Ignore: []byte("\xff\xfea\x00")})
	require.ErrorContains(t, err, "UTF-16")
}
