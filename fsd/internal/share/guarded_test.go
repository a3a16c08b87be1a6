package share

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

const evil = "[core]\nfsmonitor = evil\n"

func TestNoSpellingOfAProtectedNameIsMade(t *testing.T) {
	g := newGuest(t)
	for _, name := range []string{".envrc", ".ENVRC", ".envrc.", ".v\u017fcode", ".en\u200cvrc", ".G\u0131t", "GIT~1", "a.code-workspace", "SECRET"} {
		g.fails(unix.EPERM, g.node(writable, "folder"), name, create)
		g.fails(unix.EPERM, writable, "file", moveTo(writable, name))
	}
	g.write("rw/.Git/HOOKS/a.sample", "")
	g.fails(unix.EPERM, g.node(writable, ".Git/HOOKS"), "pre-commit", create)
	g.fails(0, g.node(writable, ".Git/HOOKS"), "pre-commit.sample", create)
	handle := g.ask(g.node(writable, ".Git"), "Con\ufb01g", create).Handle()
	g.fails(unix.EPERM, 0, "", write(handle, evil))
}

func TestAnExchangeIsJudgedBothWays(t *testing.T) {
	g := newGuest(t)
	g.write("rw/.git/config", "")
	g.write("rw/.git/hooks/a.sample", "")
	g.write("rw/file", evil)
	g.write("rw/folder/pre-commit", "")
	git := g.node(writable, ".git")
	for theirs, ours := range map[string]string{"config": "file", "hooks": "folder"} {
		g.fails(unix.EPERM, git, theirs, exchangeWith(writable, ours))
		g.fails(unix.EPERM, writable, ours, exchangeWith(git, theirs))
	}
}

func TestWhatTheHostPutThereStaysAsItIs(t *testing.T) {
	g := newGuest(t)
	const config = "[alias]\n\tst = !git status\n"
	g.write("rw/folder/.git/config", config)
	g.write("rw/folder/.git/hooks/pre-commit", "off")
	git := g.node(writable, "folder/.git")
	hook := g.node(git, "hooks/pre-commit")
	g.ask(hook, "", open(files.Access_read))
	g.fails(0, writable, "folder", moveTo(writable, "moved"))
	for _, change := range []func(files.Request){chmod, truncate, open(files.Access_write)} {
		g.fails(unix.EPERM, hook, "", change)
	}
	g.fails(unix.EPERM, git, "hooks", moveTo(writable, "old"))
	g.fails(unix.EPERM, git, "config", files.Request.SetRemove)
	g.fails(unix.EPERM, git, "config", create)
	g.fails(unix.EPERM, git, "COMMIT_EDITMSG", func(r files.Request) { _ = r.SetSymlink([]byte("config")) })

	g.fails(0, 0, "", write(g.ask(git, "config.lock", create).Handle(), config+"[branch \"a\"]\n\tremote = origin\n"))
	g.fails(0, git, "config.lock", moveTo(git, "config"))
	assert.Contains(t, g.read("rw/moved/.git/config"), "origin")
}

func TestAFolderIsCheckedAsItBecomesARepository(t *testing.T) {
	signs := []string{"HEAD", "objects", "refs"}
	for _, last := range signs {
		for _, planted := range []string{"config", "hooks/pre-commit"} {
			g := newGuest(t)
			g.write("rw/folder/"+planted, evil)
			folder := g.node(writable, "folder")
			for _, sign := range signs {
				if sign != last {
					g.fails(0, folder, sign, makeFolder)
				}
			}
			g.fails(unix.EPERM, folder, last, makeFolder)
			g.fails(unix.EPERM, writable, "file", moveTo(folder, last))
			g.fails(unix.EPERM, folder, last, func(r files.Request) { _ = r.SetSymlink([]byte("x")) })
		}
	}
}

func TestAnUnfinishedRebaseNamesNoProgram(t *testing.T) {
	g := newGuest(t)
	g.write("rw/.git/rebase-merge/done", "")
	folder := g.node(writable, ".git/rebase-merge")
	for _, name := range []string{"git-rebase-todo", "strategy"} {
		g.fails(unix.EPERM, 0, "", write(g.ask(folder, name, create).Handle(), "exec a/evil\n"))
	}
}

func TestBranchesMayHaveAnyName(t *testing.T) {
	g := newGuest(t)
	for _, name := range []string{"logs/HEAD", "logs/refs/a", "refs/remotes/origin/HEAD", "refs/remotes/origin/hooks/a"} {
		g.write("rw/.git/"+name, "")
	}
	origin := g.node(writable, ".git/refs/remotes/origin")
	g.fails(0, 0, "", write(g.ask(origin, "config", create).Handle(), "0123abcd\n"))
	g.fails(0, g.node(origin, "hooks"), "b", create)
}

func TestWhatIsHiddenIsAbsent(t *testing.T) {
	g := newGuest(t)
	g.write("rw/folder/secret", "")
	g.write("ro/folder/secret", "")
	for _, root := range []uint64{writable, layered} {
		folder := g.node(root, "folder")
		g.fails(unix.ENOENT, folder, "secret", files.Request.SetLookup)
		g.fails(unix.ENOENT, folder, "secret", files.Request.SetRemove)
		g.fails(unix.ENOENT, folder, "secret", moveTo(root, "shown"))
		g.fails(unix.ENOTEMPTY, root, "folder", files.Request.SetRemoveFolder)
		g.fails(0, root, "folder", moveTo(root, "moved"))
		names, _ := g.names(folder)
		assert.Empty(t, names)
	}
}

func TestALayerKeepsTheHostsHardLinksApart(t *testing.T) {
	g := newGuest(t)
	require.NoError(t, os.Link(g.path("ro/file"), g.path("ro/folder/alias")))
	file, alias := g.node(layered, "file"), g.node(layered, "folder/alias")
	reading := g.ask(file, "", open(files.Access_read)).Handle()
	g.fails(0, 0, "", write(g.ask(file, "", open(files.Access_write)).Handle(), "TE"))
	for handle, want := range map[uint64]string{reading: "TExt", g.ask(alias, "", open(files.Access_read)).Handle(): "text"} {
		got, _ := g.ask(0, "", read(handle)).Data()
		assert.Equal(t, want, string(got))
	}
	g.fails(0, g.node(layered, "folder"), "alias", files.Request.SetRemove)
	g.fails(unix.ESTALE, alias, "", chmod)
	assert.Equal(t, "text", g.read("ro/file"))
}
