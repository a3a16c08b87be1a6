package e2e

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type storedItem struct {
	Kind, Name string
	Used       int64 `json:"used_bytes"`
	InUse      bool  `json:"in_use"`
}

// stored returns the items of one kind that a command lists.
func (u *user) stored(kind string, args ...string) (items []storedItem) {
	u.Helper()
	for _, item := range decode[[]storedItem](u, u.must(append(args, "--json")...)) {
		if item.Kind == kind {
			items = append(items, item)
		}
	}
	return items
}

func TestACopyOutThatFailsKeepsItsFiles(t *testing.T) {
	u := newUser(t)
	u.write("blocked/out", "a file, where the copy has a folder")
	r := u.quoll("run", "--name", "vm", "--copy-out", "/out:blocked", "--copy-out", "/dev/shm/large:large",
		"--max-size", "1M", "--", "sh", "-c",
		"mkdir /out; echo result >>/out/file; head -c 2m /dev/zero >/dev/shm/large")
	assert.Equal(t, 125, r.status)
	const preserved = "vm:/var/tmp/quoll-copy-out/2/large"
	require.Contains(t, r.stderr, "`quoll start vm`, `quoll cp vm:/out blocked`, `quoll cp "+preserved+" large`")
	assert.Empty(t, otherProcesses())
	assert.Regexp(t, "vm +stopped .*not yet copied out", u.must("ls"))
	assert.Empty(t, u.stored("copy-out", "prune", "--dry-run"))
	require.Len(t, u.stored("copy-out", "df"), 1)

	u.must("start", "vm")
	u.must("cp", "vm:/out", "out")
	u.must("cp", preserved, "large")
	assert.Equal(t, "result\n", u.read("out/file"), "the command has not run again")
	assert.Len(t, u.read("large"), 2<<20)
	assert.Equal(t, result{}, u.quoll("rm", "-f", "vm"), "nothing waits any more")

	assert.Equal(t, 3, u.quoll("run", "--copy-out", "/never:never", "--", "sh", "-c", "exit 3").status)
	assert.Equal(t, "[]\n", u.must("ls", "--json"),
		"a command that failed before it made the file leaves nothing to keep")
}

func TestARestoreCanBeTakenBackAndRmAsks(t *testing.T) {
	u := newUser(t)
	u.boot()
	u.sh("echo old >/file")
	u.must("snapshot", "create", "vm", "old")
	u.sh("echo new >/file")
	assert.Contains(t, u.quoll("snapshot", "restore", "vm", "old").stderr, "kept as the snapshot before-restore-1")
	assert.Equal(t, "old\n", u.sh("cat /file"))
	u.must("snapshot", "restore", "vm", "before-restore-1", "--discard")
	assert.Equal(t, "new\n", u.sh("cat /file"))
	u.must("stop", "vm")

	screen := u.openTerminal(".")
	screen.enter("quoll rm vm")
	screen.await(`(?s)2 snapshots: old.*before-restore-1.*Remove vm\?`)
	screen.press("Enter")
	screen.await("vm was not removed")
	assert.Len(t, u.stored("snapshot", "df"), 2)
	r := u.quoll("rm", "vm")
	assert.Zero(t, r.status, "a script is not asked")
	assert.Contains(t, r.stderr, "2 snapshots")
}

func TestRmSaysThatAnAgentsHistoryGoes(t *testing.T) {
	u := newUser(t)
	u.write(".config/quoll/agents.toml", "[agent.shell]\nbase = 'base'\nrun = 'true'\n")
	u.write("project/file", "")
	u.succeed(u.agent(""))
	assert.Contains(t, u.quoll("rm", "shell-project").stderr, "the history and settings of shell in "+u.path("project"))
}

func TestWorkIsDiscardedOrPrunedOnlyOnPurpose(t *testing.T) {
	u := newUser(t)
	u.write("work/file", "")
	killed := u.command("run", "--share", "work:/work:review",
		"--", "sh", "-c", "echo one >/work/one; echo two >/work/two; echo ready; sleep 1000")
	u.background(killed)
	name := decode[[]vmStatus](u, u.must("ls", "--json"))[0].Name
	u.kill(killed.Process.Pid, syscall.SIGKILL)
	statusOf(killed)
	u.eventually("its VM has gone", func() bool { return len(otherProcesses()) == 0 })

	u.run("an empty variable widens nothing", func(u *user) {
		u.refused("argument 2 is empty", "discard", name, "")
		u.refused("nothing follows --", "discard", name, "--")
		assert.Contains(u, u.finish(u.inProject("work", "discard")).stderr, "the VM must be named")
		u.refused("the path after vm: is empty", "cp", "vm:", "work")
		u.env = append(u.env, "QUOLL_HOME=")
		u.refused("QUOLL_HOME is set and empty", "discard", name)
	})
	u.run("discard says what will go, and asks on a terminal", func(u *user) {
		screen := u.openTerminal("work")
		screen.enter("quoll discard " + name)
		screen.await(`(?s)2 changes to discard.*added +one.*added +two.*Discard this\?`)
		screen.press("Enter")
		screen.await("nothing was discarded")
		assert.Regexp(u, `1 change to discard.*\n  added +one\n`, u.quoll("discard", name, "one").stderr)
	})
	u.run("what is kept is listed with its size, and work is pruned only when that is asked for", func(u *user) {
		reviews := u.stored("review", "df")
		require.Len(u, reviews, 1)
		assert.True(u, reviews[0].Name == name && reviews[0].Used > 0 && !reviews[0].InUse, reviews)
		u.must("volume", "create", "spare", "--size", "16M")
		u.must("volume", "create", "used", "--size", "16M")
		u.must("create", "vm", "--disk", "16M", "--volume", "used:/data")
		// The templates that the tests share are spared.
		require.NoError(u, os.Remove(u.path(templates)))
		u.write(templates+"/old/state", "")
		assert.Len(u, u.stored("template", "prune", "--yes"), 1)
		assert.NoDirExists(u, u.path(templates+"/old"))
		u.refused("add --yes", "prune", "review", "volume")
		assert.Len(u, u.stored("review", "prune", "--dry-run", "review"), 1)
		assert.Contains(u, u.must("diff", name), "+two")

		assert.Len(u, u.stored("volume", "prune", "--yes", "review", "volume", "journal"), 1)
		assert.Empty(u, u.stored("review", "df"))
		assert.Empty(u, u.stored("journal", "df"))
		assert.Equal(u, "used", u.stored("volume", "df")[0].Name)
	})
}
