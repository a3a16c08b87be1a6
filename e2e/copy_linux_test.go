package e2e

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCopying(t *testing.T) {
	u := newUser(t)
	large, _ := io.ReadAll(randomBytes(3 << 20))
	u.write("tree/sub/large", string(large))
	u.write("tree/file", "text")
	u.write("outside/canary", "canary")
	u.write("work/.keep", "")
	require.NoError(t, os.Symlink(u.path("outside/canary"), u.path("tree/link")))
	require.NoError(t, os.Chmod(u.path("tree/file"), 0o750))
	outside := u.fingerprint("outside")
	u.boot("--share", "work:/work:rw", "-u", "1234")
	asRoot := func(u *user, script string) { u.must("exec", "-u", "0", "vm", "sh", "-ec", script) }

	u.run("a tree goes in and comes out the same", func(u *user) {
		u.must("cp", "tree", "vm:/in")
		assert.Equal(u, u.fingerprint("tree"), u.sh("cd /in; "+fingerprint))
		assert.Equal(u, "1234\n", u.sh("stat -c %u /in/sub/large"))
		u.must("cp", "vm:/in", "back")
		assert.Equal(u, u.fingerprint("tree"), u.fingerprint("back"))
	})
	u.run("Docker's rules hold both ways", func(u *user) {
		u.write("out/old", "")
		asRoot(u, "mkdir /out; touch /out/old")
		for _, c := range []struct{ from, to, made string }{
			{"file", "new", "new"},
			{"file", "", "file"},
			{"file", "old", "old"},
			{"sub", "", "sub/large"},
			{"sub", "named/", "named/large"},
			{"sub/.", "", "large"},
			{"file", "missing/", ""}, {"sub", "old", ""}, {"file", "missing/file", ""}, {"nothing", "", ""},
		} {
			results := []result{
				u.quoll("cp", "tree/"+c.from, "vm:/out/"+c.to), u.quoll("cp", "vm:/in/"+c.from, "out/"+c.to),
			}
			for _, r := range results {
				assert.Equal(u, c.made == "", r.status == 125, "%v: %s", c, r.stderr)
			}
			if c.made != "" {
				assert.NotEmpty(u, u.read("out/"+c.made))
			}
		}
		assert.Equal(u, u.fingerprint("out"), u.sh("cd /out; "+fingerprint))
	})
	u.run("limits hold, and what fails leaves nothing", func(u *user) {
		assert.Contains(u, u.quoll("cp", "--max-size", "1M", "vm:/in", "cut").stderr, "--max-size raises that")
		assert.Contains(u, u.quoll("cp", "--max-files", "2", "vm:/in", "cut").stderr, "--max-files raises that")
		left, _ := filepath.Glob(u.path(".quoll-cp*"))
		assert.Empty(u, left)
		assert.NoDirExists(u, u.path("cut"))
	})
	u.run("a link that the guest planted on the host is not followed", func(u *user) {
		u.sh("cd /work; ln -s ../outside planted; mkdir into; ln -s ../../outside into/sub")
		throughLinks := [][]string{
			{"vm:/in/file", "work/planted"},
			{"vm:/in/file", "work/planted/canary"},
			{"work/planted/canary", "vm:/stolen"},
			{"work/planted/.", "vm:/stolen"},
		}
		for _, args := range throughLinks {
			assert.Contains(u, u.quoll(append([]string{"cp"}, args...)...).stderr, "a guest may have made it")
		}
		assert.Equal(u, 125, u.quoll("cp", "vm:/in/.", "work/into").status)
		assert.Equal(u, outside, u.fingerprint("outside"))
	})
	u.run("a guest that answers with its own stream gains nothing", func(u *user) {
		asRoot(u, `mount -t tmpfs x /proc/1
			printf '#!/bin/sh\ncat /work/answer\n' >/proc/1/exe
			chmod +x /proc/1/exe`)
		link := func(name string, kind byte) tar.Header {
			return tar.Header{Name: name, Typeflag: kind, Linkname: u.path("outside")}
		}
		folder := tar.Header{Name: "copy", Typeflag: tar.TypeDir}
		for _, headers := range [][]tar.Header{
			{folder, {Name: "copy/../../outside/canary"}},
			{{Name: u.path("outside/canary")}},
			{link("copy", tar.TypeSymlink), {Name: "copy/canary"}},
			{folder, link("copy/a", tar.TypeSymlink), {Name: "copy/a/new"}},
			{folder, link("copy/a", tar.TypeLink)},
			{folder, {Name: "copy/a", Typeflag: tar.TypeFifo}},
			{{Name: "copy", Size: 1 << 50}}, {{Name: "\033[2J"}}, {},
		} {
			var stream bytes.Buffer
			for writer := tar.NewWriter(&stream); len(headers) > 0; headers = headers[1:] {
				require.NoError(u, writer.WriteHeader(&headers[0]))
			}
			u.write("work/answer", stream.String())
			u.eventually("the guest has it", func() bool { return u.sh("cat /work/answer") == stream.String() })
			r := u.quoll("cp", "vm:/any", "hostile")
			assert.Equal(u, 125, r.status)
			assert.Regexp(u, `guest sent|not a directory|not a file|more than`, r.stderr)
			assert.NotContains(u, r.stderr, "\033")
			assert.NoFileExists(u, u.path("hostile"))
		}
		assert.Equal(u, outside, u.fingerprint("outside"))
	})
	u.run("run copies out, whatever its command's status", func(u *user) {
		assert.Contains(u, u.quoll("run", "--copy-out", "/a:missing/a", "--", "true").stderr, "--copy-out")
		r := u.quoll("run", "--copy-out", "/report:report",
			"--", "sh", "-c", "echo failed >/report; chmod 6755 /report; exit 3")
		assert.Equal(u, 3, r.status, r.stderr)
		assert.Equal(u, "failed\n", u.read("report"))
		info, err := os.Stat(u.path("report"))
		require.NoError(u, err)
		assert.Equal(u, os.FileMode(0o755), info.Mode())
	})
}
