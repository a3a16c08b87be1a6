package share

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

const ours, theirs = "[remote \"origin\"]\nurl = /ours\n", "[remote \"origin\"]\nurl = /theirs\n"

// configure replaces a config as git does.
func (g guest) configure(want unix.Errno, git uint64, text string) {
	g.Helper()
	handle := g.call(git, "config.lock", create).Handle()
	g.expect(0, 0, "", write(handle, text))
	g.expect(0, 0, "", closing(handle))
	g.expect(want, git, "config.lock", moveTo(git, "config"))
	if want != 0 {
		g.expect(0, git, "config.lock", files.Request.SetRemove)
	}
}

func TestRoutesAreTheGuestsUntilAnotherTouchesThem(t *testing.T) {
	g := newGuest(t)
	g.write("rw/folder/.git/config", "")
	git := g.node(writable, "folder/.git")
	g.configure(0, git, theirs)
	g.expect(0, g.node(git, "config"), "", chmod)
	g.expect(0, writable, "folder", moveTo(writable, "moved"))
	g.configure(0, git, ours)

	other := g.neighbour("rw")
	other.configure(unix.EPERM, other.node(writable, "moved/.git"), theirs)

	g.write("rw/moved/.git/new", ours)
	g.hostMoves("rw/moved/.git/new", "rw/moved/.git/config")
	g.configure(unix.EPERM, git, theirs)
	g.configure(0, git, ours+"[user]\nname = a\n")
	g.configure(unix.EPERM, git, theirs)
}

func TestAConfigIsNotTheGuestsOwnInAnotherRepository(t *testing.T) {
	g := newGuest(t)
	g.write("rw/.git/config", ours)
	g.write("rw/folder/.git/config", "")
	users, guests := g.node(writable, ".git"), g.node(writable, "folder/.git")
	g.configure(0, guests, ours)
	g.expect(0, guests, "config", moveTo(users, "config"))
	g.configure(unix.EPERM, users, theirs)
}

func TestARepositoryWithRoutesStaysInItsPlace(t *testing.T) {
	g := newGuest(t)
	for name, text := range map[string]string{
		"a/.git/config":                ours,
		"a/.git/worktrees/w/HEAD":      "",
		"a/.git/worktrees/w/commondir": "../..",
		"b/linked/.git":                "gitdir: a",
		"bare/config":                  ours,
		"bare/HEAD":                    "",
		"bare/objects/a":               "",
		"bare/refs/a":                  "",
		"c/.git/config":                "",
		"c/.git/config.worktree":       ours,
	} {
		g.write("rw/"+name, text)
	}
	for _, name := range []string{"a", "b", "bare", "c"} {
		g.expect(unix.EPERM, writable, name, moveTo(writable, "old"))
		g.expect(unix.EPERM, writable, "folder", exchangeWith(writable, name))
	}
	bare := g.node(writable, "bare")
	for _, name := range []string{"HEAD", "objects", "refs", "config"} {
		g.expect(unix.EPERM, bare, name, moveTo(writable, "old"))
	}
	g.expect(unix.EPERM, bare, "HEAD", files.Request.SetRemove)
	g.expect(0, writable, "file", moveTo(bare, "HEAD"))
	g.expect(unix.EPERM, g.node(writable, "a/.git/worktrees"), "w", moveTo(writable, "old"))
	g.configure(unix.EPERM, g.node(writable, "c/.git"), theirs)

	checkout := g.node(writable, "a")
	g.expect(0, checkout, "objects", makeFolder)
	g.expect(0, checkout, "refs", makeFolder)
	g.expect(unix.EPERM, checkout, "HEAD", create)
}

func TestTheHostsConfigLockIsLeftAlone(t *testing.T) {
	g := newGuest(t)
	g.write("rw/.git/config", "")
	git := g.node(writable, ".git")
	g.configure(0, git, "[user]\nname = a\n")
	g.write("rw/.git/config.lock", ours)
	lock := g.node(git, "config.lock")
	for _, change := range []func(files.Request){open(files.Access_write), truncate, chmod} {
		g.expect(unix.EPERM, lock, "", change)
	}
	g.expect(unix.EPERM, git, "config.lock", files.Request.SetRemove)
	g.expect(unix.EPERM, git, "config.lock", moveTo(writable, "old"))
	g.expect(unix.EPERM, writable, "file", moveTo(git, "config.lock"))
	g.expect(unix.EPERM, writable, "alias", func(r files.Request) { r.SetLink(lock) })
	g.expect(unix.EPERM, writable, ".git", moveTo(writable, "old"))
	assert.Equal(t, ours, g.read("rw/.git/config.lock"))

	longAgo := time.Now().Add(-time.Hour)
	require.NoError(t, os.Chtimes(g.path("rw/.git/config.lock"), longAgo, longAgo))
	g.expect(unix.EPERM, writable, ".git", moveTo(writable, "old"))
	g.expect(0, git, "config.lock", files.Request.SetRemove)
}
