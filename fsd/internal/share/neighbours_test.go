package share

import (
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/files"
)

// neighbour is another VM's guest, whose one share is a folder of g's.
func (g guest) neighbour(name string) guest {
	folder, err := os.Open(g.path(name))
	require.NoError(g, err)
	g.Cleanup(func() { assert.NoError(g, folder.Close()) })
	g.connect(vfs.Share{FD: int(folder.Fd()), Writable: true, Rules: protect.Rules{Protect: true}})
	return g
}

func (g guest) openToWrite(path string) (node, handle uint64) {
	node = g.node(writable, path)
	reply := g.call(node, "", open(files.Access_write))
	require.Zero(g, reply.Errno(), path)
	return node, reply.Handle()
}

func (g guest) hostMoves(from, to string) { require.NoError(g, os.Rename(g.path(from), g.path(to))) }

func appendEvil(handle uint64) func(files.Request) {
	return func(r files.Request) {
		r.SetHandle(handle)
		r.SetAppend()
		_ = r.Append().SetData([]byte(evil))
	}
}

func TestAnOpenFileIsCheckedByWhereItIsNow(t *testing.T) {
	for name, c := range map[string]struct {
		move  func(g guest)
		where string
	}{
		"to a hook": {
			func(g guest) { g.hostMoves("rw/folder/held", "rw/.git/hooks/pre-commit") },
			"rw/.git/hooks/pre-commit",
		},
		"with its folder":  {func(g guest) { g.hostMoves("rw/folder", "rw/.vscode") }, "rw/.vscode/held"},
		"out of the share": {func(g guest) { g.hostMoves("rw/folder/held", "profile") }, "profile"},
		"to a hidden name": {func(g guest) { g.hostMoves("rw/folder/held", "rw/secret") }, "rw/secret"},
		"with a second name": {
			func(g guest) { require.NoError(g, os.Link(g.path("rw/folder/held"), g.path("rw/.envrc"))) },
			"rw/.envrc",
		},
		"and a decoy is left": {
			func(g guest) {
				g.hostMoves("rw/folder/held", "rw/.envrc")
				g.write("rw/folder/held", "")
			},
			"rw/.envrc",
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			g.write("rw/.git/hooks/a.sample", "")
			g.write("rw/folder/held", "")
			node, handle := g.openToWrite("folder/held")
			g.expect(0, 0, "", write(handle, "honest"))
			c.move(g)
			g.expect(unix.EPERM, 0, "", write(handle, evil))
			g.expect(unix.EPERM, 0, "", appendEvil(handle))
			g.expect(unix.EPERM, node, "", truncate)
			g.expect(unix.EPERM, node, "", chmod)
			assert.Equal(t, "honest", g.read(c.where))
			info, err := os.Stat(g.path(c.where))
			require.NoError(t, err)
			assert.Zero(t, info.Mode()&0o111)
		})
	}
}

func TestAnOpenFileThatMovesElsewhereCanStillBeWritten(t *testing.T) {
	g := newGuest(t)
	g.write("rw/folder/log", "")
	g.write("rw/old/.keep", "")
	_, handle := g.openToWrite("folder/log")
	for i, move := range [][3]string{
		{"rw/folder/log", "rw/folder/log.1", "rw/folder/log.1"},
		{"rw/folder", "rw/moved", "rw/moved/log.1"},
		{"rw/moved/log.1", "rw/old/log", "rw/old/log"},
	} {
		g.hostMoves(move[0], move[1])
		g.expect(0, 0, "", write(handle, fmt.Sprint(i)))
		assert.Equal(t, fmt.Sprint(i), g.read(move[2]))
	}
	require.NoError(t, os.Link(g.path("rw/old/log"), g.path("elsewhere")))
	g.expect(0, 0, "", write(handle, "linked"))
	require.NoError(t, os.Remove(g.path("elsewhere")))
	require.NoError(t, os.Remove(g.path("rw/old/log")))
	g.expect(0, 0, "", write(handle, "removed"))
}

func TestAScanThatCannotFinishRefuses(t *testing.T) {
	g := newGuest(t)
	require.NoError(t, os.Link(g.path("rw/file"), g.path("rw/folder/second")))
	g.server.fs.Limits.ScannedEntries = 2
	_, handle := g.openToWrite("file")
	g.expect(unix.EPERM, 0, "", write(handle, evil))

	g = newGuest(t)
	g.write("rw/.git/hooks/a.sample", "")
	require.NoError(t, os.Link(g.path("rw/file"), g.path("rw/.git/hooks/pre-commit")))
	require.NoError(t, os.Chmod(g.path("rw/.git/hooks"), 0o300))
	_, handle = g.openToWrite("file")
	g.expect(unix.EPERM, 0, "", write(handle, evil))
}

func TestAnotherVMCannotMakeAnOpenFileAConfig(t *testing.T) {
	g := newGuest(t)
	other := g.neighbour("rw")
	g.write("rw/.git/config", "")
	g.write("rw/held", "")
	g.write("rw/folder/config", "")
	_, moved := g.openToWrite("held")
	_, surrounded := g.openToWrite("folder/config")
	other.expect(0, writable, "held", moveTo(other.node(writable, ".git"), "config"))
	for _, sign := range []string{"HEAD", "objects", "refs"} {
		other.expect(0, other.node(writable, "folder"), sign, makeFolder)
	}
	g.expect(unix.EPERM, 0, "", appendEvil(moved))
	g.expect(unix.EPERM, 0, "", appendEvil(surrounded))
	assert.Empty(t, g.read("rw/.git/config")+g.read("rw/folder/config"))
}

// Whichever comes first, the other must be refused. The writer's share is the mover's, or holds it.
func TestTwoVMsCannotRaceACheck(t *testing.T) {
	for movers, prefix := range map[string]string{"rw": "", "rw/folder": "folder/"} {
		g := newGuest(t)
		mover := g.neighbour(movers)
		g.write(movers+"/.git/config", "")
		git := mover.node(writable, ".git")
		// A long text widens the gap between the mover's reading of it and its rename.
		long := fmt.Sprintf("#%020000d\n", 0)
		for round := range 64 {
			g.write(movers+"/held", long)
			_, handle := g.openToWrite(prefix + "held")
			var both sync.WaitGroup
			both.Go(func() { mover.call(writable, "held", moveTo(git, "config")) })
			for range round % 8 {
				g.call(0, "", write(handle, "#"))
			}
			g.call(0, "", appendEvil(handle))
			both.Wait()
			g.call(0, "", closing(handle))
			require.NotContains(t, g.read(movers+"/.git/config"), "evil")
		}
	}
}

func TestAnotherVMsRootStaysWhereItIs(t *testing.T) {
	g := newGuest(t)
	g.write("rw/folder/hooks/.keep", "")
	require.NoError(t, os.Remove(g.path("rw/folder/hooks/.keep")))
	g.neighbour("rw/folder/hooks")
	folder := g.node(writable, "folder")
	g.expect(unix.EPERM, writable, "folder", moveTo(writable, ".git"))
	g.expect(0, folder, "objects", makeFolder)
	g.expect(0, folder, "refs", makeFolder)
	g.expect(unix.EPERM, folder, "HEAD", create)
	g.expect(unix.EPERM, g.node(folder, "hooks"), "", func(r files.Request) {
		change, _ := r.NewSetAttr()
		change.SetHasMode(true)
		change.SetMode(0o300)
	})
}
