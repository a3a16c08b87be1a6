package e2e

import (
	"archive/tar"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// importImage stores an image that has BusyBox's shell, no C library, and the files.
func (u *user) importImage(name string, config v1.Config, files ...layerEntry) v1.Image {
	image := u.image("amd64", config, u.shell(), u.layer(types.OCILayer, files...))
	require.NoError(u, tarball.WriteToFile(u.path("image.tar"), nil, image))
	u.must("image", "import", "image.tar", name)
	return image
}

func (u *user) fromSandbox(name string) string {
	data, err := os.ReadFile(filepath.Join(sandbox, name))
	require.NoError(u, err)
	return string(data)
}

// Both run the same image, crun inside a guest. The manual's table must name each probe that differs, and no other.
func TestTheManualListsEachDifferenceFromCrun(t *testing.T) {
	u := newUser(t)
	image := u.importImage("probed", v1.Config{},
		file("probes", u.fromSandbox("testdata/environment.sh")),
		layerEntry{Header: tar.Header{Name: "run/app/", Mode: 0o2775, Uid: 1000, Gid: 50}},
		layerEntry{tar.Header{Name: "run/app/seed", Mode: 0o640, Uid: 1000}, "seed"},
		layerEntry{Header: tar.Header{Name: "run/app/link", Typeflag: tar.TypeSymlink, Linkname: "seed"}},
	)
	layers, err := image.Layers()
	require.NoError(t, err)
	for i, layer := range layers {
		packed, err := layer.Compressed()
		require.NoError(t, err)
		files, err := io.ReadAll(packed)
		require.NoError(t, err)
		u.write(fmt.Sprint("bundle/layer", i), string(files))
	}
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	u.boot("--image", "debian", "--share", "bundle:/given")
	u.sh(`mkdir -p /bundle/rootfs
		cd /bundle
		for layer in /given/*; do tar -xzpf $layer -C rootfs; done
		crun spec
		sed -i 's/"terminal": true/"terminal": false/; s|^\(\s*\)"sh"$|\1"sh", "/probes"|' config.json`)

	var differing []string
	compare := func(user, underCrun string) {
		theirs := strings.Split(underCrun, "\n")
		ours := strings.Split(u.must("run", "--image", "probed", "-u", user, "--", "sh", "/probes"), "\n")
		require.Greater(t, len(ours), 40)
		require.Len(t, theirs, len(ours))
		for i := range ours {
			name, _, _ := strings.Cut(ours[i], ": ")
			if ours[i] != theirs[i] && !slices.Contains(differing, name) {
				t.Logf("crun has %q, and Quoll %q", theirs[i], ours[i])
				differing = append(differing, name)
			}
		}
	}
	compare("0", u.sh("cd /bundle; crun run root"))
	compare("1000:1001", u.sh(`cd /bundle
		sed -i 's/"uid": 0/"uid": 1000/; s/"gid": 0/"gid": 1001/' config.json
		crun run user`))

	_, table, _ := strings.Cut(u.fromSandbox("guest.md"), "| Probe |")
	var listed []string
	for _, cell := range regexp.MustCompile("(?m)^\\| `(.*?)` \\|").FindAllStringSubmatch(table, -1) {
		listed = append(listed, strings.Split(cell[1], "`, `")...)
	}
	assert.ElementsMatch(t, listed, differing)
}

func TestAnImageIsRunAsAContainerWouldBe(t *testing.T) {
	u := newUser(t)
	const script = `#!/bin/sh
trap 'sleep 1; echo "stopped as $$" >/out/note; exit 7' USR1
echo "$$ $container" >/run/up
echo ready
while :; do sleep 0.1; done`
	u.importImage("app", v1.Config{StopSignal: "SIGUSR1"}, file("init", script), file("server", script))
	u.write("out/note", "")

	u.run("an init is process 1, later commands join it, and it stops in its own way", func(u *user) {
		u.boot("--image", "app", "--share", "out:/out:rw", "--", "/init")
		u.sh("until [ -s /run/up ]; do sleep 0.1; done; mount -t tmpfs none /tmp")
		assert.Equal(u, "1 quoll\ninit\n0::/\n", u.sh("cat /run/up /proc/1/comm; sed s/init// /proc/1/cgroup"))
		u.must("cp", "out/note", "vm:/tmp/copied")
		u.sh("test -e /tmp/copied")
		u.must("stop", "vm")
		assert.Equal(u, "stopped as 1\n", u.read("out/note"))
		u.must("rm", "vm")
	})
	u.run("any other command gets the stop signal too", func(u *user) {
		u.write("out/note", "")
		u.boot("--image", "app", "--share", "out:/out:rw", "--", "/server")
		u.sh("until [ -s /run/up ]; do sleep 0.1; done")
		u.must("stop", "vm")
		assert.Regexp(u, `^stopped as \d\d+\n$`, u.read("out/note"))
		u.must("rm", "vm")
	})
	u.run("--pid1 makes any command the first, as any user, who has low ports and FUSE", func(u *user) {
		r := u.quoll("run", "--image", "app", "--pid1", "-u", "app", "--", "sh", "-ec",
			`echo $$; id -G; exec 3<>/dev/fuse; httpd -p 80; exit 3`)
		assert.Regexp(u, "^1\n1001 50\n", r.stdout, r.stderr)
		assert.Equal(u, 3, r.status, r)
	})
}
