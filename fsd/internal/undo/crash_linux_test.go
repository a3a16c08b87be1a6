package undo

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quoll/fsd/internal/history"
	"quoll/internal/testbed/crash"
	"quoll/schemas/fsdjob"
)

// exitOnFailure is the require.TestingT of the process that is killed.
type exitOnFailure struct{}

func (exitOnFailure) Errorf(format string, args ...any) { fmt.Fprintf(os.Stderr, format, args...) }
func (exitOnFailure) FailNow()                          { os.Exit(1) }

// victims are what the test binary does to a folder if it is given one of these names.
var victims = map[string]func(folder){
	"guest": func(f folder) { f.command(func(g guest) { require.NoError(f, wreck(g)) }) },
	"undo":  func(f folder) { f.run(fsdjob.Undo{To: 1, As: uint32(f.newCheckpoint())}) },
}

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && victims[os.Args[1]] != nil {
		victims[os.Args[1]](folder{exitOnFailure{}, os.Args[2]})
		return
	}
	os.Exit(m.Run())
}

func newProject(t *testing.T) folder {
	f := newFolder(t, t.TempDir())
	f.hostWrite("linked", strings.Repeat("large", history.BlockSize/4), "other", "../outside")
	for _, name := range []string{"changed", "replaced", "dir/removed", "moved/file"} {
		f.hostWrite(name, "old "+name)
	}
	return f
}

func wreck(g guest) error {
	return errors.Join(
		g.write("linked", history.BlockSize*2, "guest"), g.chmod("linked", 0o444), g.truncate("changed", 1),
		g.remove("dir/removed"), g.remove("dir"), g.chmod("moved", 0o700), g.rename("moved", "elsewhere"),
		g.create("new"), g.write("new", 0, "guest"), g.rename("new", "replaced"), g.link("changed", "second"),
	)
}

// kill runs a victim until just before so many of its changes. It reports false if that made fewer.
func (f folder) kill(victim string, point int) bool {
	cmd := exec.Command(os.Args[0], victim, f.top)
	cmd.Stderr = os.Stderr
	_, status, err := crash.Run(cmd, point)
	require.NoError(f, err)
	if !status.Signaled() {
		require.Zero(f, status)
		require.Greater(f, point, 50)
	}
	return status.Signaled()
}

func TestAGuestsChangeCanBeUndoneThoughFsdIsKilledInIt(t *testing.T) {
	for name, next := range map[string]func(folder){
		"at once":              func(folder) {},
		"after the same again": func(f folder) { f.command(func(g guest) { _ = wreck(g) }) }, // What is done fails.
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for point, isKilled := 1, true; isKilled; point++ {
				f := newProject(t)
				before := f.state()
				isKilled = f.kill("guest", point)
				next(f)
				require.Empty(t, f.undo(1), "point %d", point)
				require.Equal(t, before, f.state(), "point %d", point)
				require.Equal(t, before["linked"], f.describe("../outside"), "point %d", point)
			}
		})
	}
}

func TestTheHostsEditsAfterAKillStay(t *testing.T) {
	t.Parallel()
	later := time.Now().Add(time.Hour)
	for point, isKilled := 1, true; isKilled; point++ {
		f := newProject(t)
		isKilled = f.kill("guest", point)
		require.NoError(t, os.Chmod(f.path("linked"), 0o644))
		mine := map[string]string{}
		for _, name := range []string{"linked", "changed", "replaced", "dir/removed", "new"} {
			f.hostWrite(name, "mine")
			require.NoError(t, os.Chtimes(f.path(name), later, later))
			mine[name] = f.describe(name)
		}
		f.undo(1)
		require.Subset(t, f.state(), mine, "point %d", point)
	}
}

func TestAnUndoThatIsKilledCanBeFinishedAndUndone(t *testing.T) {
	t.Parallel()
	for point, isKilled := 2, true; isKilled; point++ { // Its first change makes its checkpoint.
		f := newProject(t)
		before := f.state()
		victims["guest"](f)
		after := f.state()
		isKilled = f.kill("undo", point)
		require.Empty(t, f.undo(1), "point %d", point)
		require.Equal(t, before, f.state(), "point %d", point)
		require.Equal(t, before["linked"], f.describe("../outside"), "point %d", point)
		require.Empty(t, f.undo(2), "point %d", point)
		require.Equal(t, after, f.state(), "point %d", point)
	}
}
