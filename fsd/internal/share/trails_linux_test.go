package share

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

func TestAChangeBesideTheLastIsCheckedAfresh(t *testing.T) {
	for name, c := range map[string]struct {
		hostChange func(g guest)
		want       unix.Errno
		where      string
	}{
		"out of the share": {func(g guest) { g.hostMoves("rw/a/b", "out") }, unix.ESTALE, "out"},
		"with its parent":  {func(g guest) { g.hostMoves("rw/a", "rw/.vscode") }, unix.ESTALE, "rw/.vscode/b"},
		"and another is there": {func(g guest) {
			g.hostMoves("rw/a/b", "out")
			g.write("rw/a/b/decoy", "")
		}, unix.ESTALE, "out"},
		"and a link leads to it": {func(g guest) {
			g.hostMoves("rw/a/b", "out")
			require.NoError(g, os.Symlink(g.path("out"), g.path("rw/a/b")))
		}, unix.ESTALE, "out"},
		"it becomes a git directory": {func(g guest) {
			for _, sign := range []string{"HEAD", "objects/a", "refs/a"} {
				g.write("rw/a/b/"+sign, "")
			}
		}, unix.EPERM, "rw/a/b"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			g.write("rw/a/b/file", "")
			dir := g.node(writable, "a/b")
			g.expect(0, dir, "first", create)
			c.hostChange(g)
			g.expect(c.want, dir, "gitdir", create)
			assert.NoFileExists(t, g.path(c.where+"/gitdir"))
		})
	}
}

func TestAGitDirectoryIsKnownAtAnyDepth(t *testing.T) {
	for _, above := range []int{0, 1, 14, 15, 16, 17, 40} {
		for _, below := range []int{0, 20} {
			g := newGuest(t)
			repository := strings.Repeat("d/", above) + "bare"
			hooks := repository + "/hooks" + strings.Repeat("/d", below)
			for _, path := range []string{repository + "/HEAD", repository + "/objects/a", hooks + "/a"} {
				g.write("rw/"+path, "")
			}
			dir := g.node(writable, hooks)
			g.expect(0, dir, "before", create)
			g.expect(0, dir, "before", files.Request.SetRemove)
			g.write("rw/"+repository+"/refs/a", "")
			g.expect(unix.EPERM, dir, "after", create)
			g.expect(unix.EPERM, dir, "a", files.Request.SetRemove)
		}
	}
}

func TestAnIdleServerKeepsNoDirectoryOpen(t *testing.T) {
	g := newGuest(t)
	require.NotNil(t, g.server.fs.Roots[writable-1].Share.Trail, "TMPDIR must be on a local file system")
	folder := g.node(writable, "folder")
	isOpen := func() bool {
		descriptors, err := os.ReadDir("/proc/self/fd")
		assert.NoError(t, err)
		for _, fd := range descriptors {
			if target, _ := os.Readlink("/proc/self/fd/" + fd.Name()); target == g.path("rw/folder") {
				return true
			}
		}
		return false
	}
	for range 2 {
		require.Eventually(t, func() bool {
			g.call(folder, "new", makeFolder)
			return isOpen()
		}, time.Minute, time.Millisecond)
		require.Eventually(t, func() bool { return !isOpen() }, time.Minute, trailTime/10)
	}
}
