package e2e

import (
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShares(t *testing.T) {
	u := newUser(t)
	u.write("canary", "canary")
	u.write("read only/file", "original")
	u.write("work/sub/file", "")
	require.NoError(t, os.Symlink("../canary", u.path("work/relative")))
	require.NoError(t, os.Symlink(u.path("canary"), u.path("work/absolute")))
	u.boot("--share", "work:/work:rw", "--share", "read only", "-u", "1234:5678")
	asRoot := func(u *user, script string) result { return u.quoll("exec", "-u", "root", "vm", "sh", "-ec", script) }

	u.run("changes reach the host", func(u *user) {
		u.sh(`cd /work
			mkdir -p a/b
			echo one >a/b/f
			echo two >>a/b/f
			mv a/b a/c
			ln a/c/f hard
			ln -s a/c/f soft
			chmod 0 hard
			chmod 750 hard
			touch -d '2001-02-03 04:05:06' hard
			echo long >cut
			truncate -s 2 cut
			mkdir gone
			touch gone/f
			rm -r gone
			printf '#!/bin/sh\necho ran\n' >script
			chmod +x script
			./script >ran`)
		assert.Equal(u, "one\ntwo\n", u.read("work/soft"))
		assert.Equal(u, "lo", u.read("work/cut"))
		assert.Equal(u, "ran\n", u.read("work/ran"))
		assert.NoDirExists(u, u.path("work/gone"))
		hard, err := os.Stat(u.path("work/hard"))
		require.NoError(u, err)
		first, err := os.Stat(u.path("work/a/c/f"))
		require.NoError(u, err)
		assert.True(u, os.SameFile(hard, first))
		assert.Equal(u, os.FileMode(0o750), hard.Mode())
		assert.Equal(u, time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC), hard.ModTime().UTC())
	})
	u.run("files seem to be the guest user's", func(u *user) {
		assert.Equal(u, "1234:5678\n1234:5678\n", u.sh("stat -c %u:%g /work /work/sub/file"))
	})
	u.run("the host's changes show", func(u *user) {
		for _, text := range []string{"first", "longer than that", "short", "equal"} {
			u.write("work/changing", text)
			u.eventually("the guest reads "+text, func() bool { return u.try("cat /work/changing").stdout == text })
		}
	})
	u.run("a large file and a large folder", func(u *user) {
		data, _ := io.ReadAll(randomBytes(5<<20 + 1))
		u.write("work/large", string(data))
		for i := range 3000 {
			u.write(fmt.Sprintf("work/many/%0100d", i), "")
		}
		assert.Equal(u, "3000\n", u.sh("cp /work/large /work/copy; cd /work/many; set -- *; echo $#"))
		assert.True(u, u.read("work/copy") == string(data), "the copy differs")
	})
	u.run("a file outlives its name", func(u *user) {
		assert.Equal(u, "old\n", u.sh("cd /work; echo old >f; exec 3<f; rm f; echo new >f; sleep 1.1; cat <&3"))
	})
	u.run("the caller's folder is the default if it is shared", func(u *user) {
		pwd := u.command("exec", "vm", "pwd")
		pwd.Dir = u.path("work/sub")
		assert.Equal(u, "/work/sub\n", u.succeed(pwd))
		assert.Equal(u, "/\n", u.must("exec", "vm", "pwd"))
	})
	u.run("root cannot change a read-only share", func(u *user) {
		prepare := fmt.Sprintf(`cd %q; mount -o remount,rw "$PWD"; `, u.path("read only"))
		assert.Equal(u, "original", asRoot(u, prepare+"cat file").stdout)
		attempts := []string{
			"touch new", "echo x >>file", "rm file", "mv file new", "mkdir new", "ln -s a new", "ln file new",
			"chmod 777 file",
		}
		for _, attempt := range attempts {
			assert.Contains(u, asRoot(u, prepare+attempt).stderr, "Read-only file system", attempt)
		}
		entries, _ := os.ReadDir(u.path("read only"))
		require.Len(u, entries, 1)
		info, _ := entries[0].Info()
		assert.Equal(u, os.FileMode(0o644), info.Mode())
		assert.Equal(u, "original", u.read("read only/file"))
	})
	u.run("links lead nowhere on the host", func(u *user) {
		assert.Equal(u, "../canary\n", u.sh("readlink /work/relative"))
		for _, path := range []string{"/work/relative", "/work/absolute", "/work/../canary"} {
			assert.NotContains(u, asRoot(u, "cat "+path).stdout, "canary")
			asRoot(u, fmt.Sprintf("echo changed >%s; rm -f $(realpath %[1]s)", path))
		}
		assert.Equal(u, "canary", u.read("canary"))
	})
	u.run("the host gets no device or setuid file", func(u *user) {
		assert.Zero(u, asRoot(u, "mknod /work/device c 1 3").status)
		assert.NoFileExists(u, u.path("work/device"))
		assert.Zero(u, asRoot(u, "touch /work/setuid; chmod 6755 /work/setuid").status)
		info, err := os.Stat(u.path("work/setuid"))
		require.NoError(u, err)
		assert.Equal(u, os.FileMode(0o755), info.Mode())
	})
	u.run("a share that has become a link is not followed at the next start", func(u *user) {
		u.must("stop", "vm")
		require.NoError(u, os.Rename(u.path("work"), u.path("moved")))
		require.NoError(u, os.Symlink("moved", u.path("work")))
		r := u.quoll("start", "vm")
		assert.Equal(u, 125, r.status)
		assert.Contains(u, r.stderr, "a link or a file has taken the place")
	})
}
