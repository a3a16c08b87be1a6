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
	for _, name := range []string{
		".envrc",
		".ENVRC",
		".envrc.",
		".v\u017fcode",
		".en\u200cvrc",
		".G\u0131t",
		"GIT~1",
		"a.code-workspace",
		"SECRET",
	} {
		g.expect(unix.EPERM, g.node(writable, "folder"), name, create)
		g.expect(unix.EPERM, writable, "file", moveTo(writable, name))
	}
	g.write("rw/.Git/HOOKS/a.sample", "")
	g.expect(unix.EPERM, g.node(writable, ".Git/HOOKS"), "pre-commit", create)
	g.expect(0, g.node(writable, ".Git/HOOKS"), "pre-commit.sample", create)
	handle := g.call(g.node(writable, ".Git"), "Con\ufb01g", create).Handle()
	g.expect(unix.EPERM, 0, "", write(handle, evil))
}

func TestAnExchangeIsCheckedBothWays(t *testing.T) {
	g := newGuest(t)
	g.write("rw/.git/config", "")
	g.write("rw/.git/hooks/a.sample", "")
	g.write("rw/file", evil)
	g.write("rw/folder/pre-commit", "")
	git := g.node(writable, ".git")
	for theirs, ours := range map[string]string{"config": "file", "hooks": "folder"} {
		g.expect(unix.EPERM, git, theirs, exchangeWith(writable, ours))
		g.expect(unix.EPERM, writable, ours, exchangeWith(git, theirs))
	}
}

func TestWhatTheHostPutThereStaysAsItIs(t *testing.T) {
	g := newGuest(t)
	const config = "[alias]\n\tst = !git status\n"
	g.write("rw/folder/.git/config", config)
	g.write("rw/folder/.git/hooks/pre-commit", "off")
	git := g.node(writable, "folder/.git")
	hook := g.node(git, "hooks/pre-commit")
	g.call(hook, "", open(files.Access_read))
	g.expect(0, writable, "folder", moveTo(writable, "moved"))
	for _, change := range []func(files.Request){chmod, truncate, open(files.Access_write)} {
		g.expect(unix.EPERM, hook, "", change)
	}
	g.expect(unix.EPERM, git, "hooks", moveTo(writable, "old"))
	g.expect(unix.EPERM, git, "config", files.Request.SetRemove)
	g.expect(unix.EPERM, git, "config", create)
	g.expect(unix.EPERM, git, "COMMIT_EDITMSG", func(r files.Request) { _ = r.SetSymlink([]byte("config")) })

	g.expect(0, 0, "", write(g.call(git, "config.lock", create).Handle(), config+"[branch \"a\"]\n\tremote = origin\n"))
	g.expect(0, git, "config.lock", moveTo(git, "config"))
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
					g.expect(0, folder, sign, makeFolder)
				}
			}
			g.expect(unix.EPERM, folder, last, makeFolder)
			g.expect(unix.EPERM, writable, "file", moveTo(folder, last))
			g.expect(unix.EPERM, folder, last, func(r files.Request) { _ = r.SetSymlink([]byte("x")) })
		}
	}
}

func TestAnUnfinishedRebaseNamesNoProgram(t *testing.T) {
	g := newGuest(t)
	g.write("rw/.git/rebase-merge/done", "")
	folder := g.node(writable, ".git/rebase-merge")
	for _, name := range []string{"git-rebase-todo", "strategy"} {
		g.expect(unix.EPERM, 0, "", write(g.call(folder, name, create).Handle(), "exec a/evil\n"))
	}
}

func TestBranchesMayHaveAnyName(t *testing.T) {
	g := newGuest(t)
	for _, name := range []string{
		"logs/HEAD",
		"logs/refs/a",
		"refs/remotes/origin/HEAD",
		"refs/remotes/origin/hooks/a",
	} {
		g.write("rw/.git/"+name, "")
	}
	origin := g.node(writable, ".git/refs/remotes/origin")
	g.expect(0, 0, "", write(g.call(origin, "config", create).Handle(), "0123abcd\n"))
	g.expect(0, g.node(origin, "hooks"), "b", create)
}

func TestWhatIsHiddenIsAbsent(t *testing.T) {
	g := newGuest(t)
	g.write("rw/folder/secret", "")
	g.write("ro/folder/secret", "")
	for _, root := range []uint64{writable, layered} {
		folder := g.node(root, "folder")
		g.expect(unix.ENOENT, folder, "secret", files.Request.SetLookup)
		g.expect(unix.ENOENT, folder, "secret", files.Request.SetRemove)
		g.expect(unix.ENOENT, folder, "secret", moveTo(root, "shown"))
		g.expect(unix.ENOTEMPTY, root, "folder", files.Request.SetRemoveFolder)
		g.expect(0, root, "folder", moveTo(root, "moved"))
		names, _ := g.names(folder)
		assert.Empty(t, names)
	}
}

func TestALayerKeepsTheHostsHardLinksApart(t *testing.T) {
	g := newGuest(t)
	require.NoError(t, os.Link(g.path("ro/file"), g.path("ro/folder/alias")))
	file, alias := g.node(layered, "file"), g.node(layered, "folder/alias")
	reading := g.call(file, "", open(files.Access_read)).Handle()
	g.expect(0, 0, "", write(g.call(file, "", open(files.Access_write)).Handle(), "TE"))
	readingAlias := g.call(alias, "", open(files.Access_read)).Handle()
	for handle, want := range map[uint64]string{reading: "TExt", readingAlias: "text"} {
		got, _ := g.call(0, "", read(handle)).Data()
		assert.Equal(t, want, string(got))
	}
	g.expect(0, g.node(layered, "folder"), "alias", files.Request.SetRemove)
	g.expect(unix.ESTALE, alias, "", chmod)
	assert.Equal(t, "text", g.read("ro/file"))
}
