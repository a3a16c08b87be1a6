package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const undoProject = `git init -q
	mkdir -p src/deep .vscode empty
	seq 500000 >large
	echo old | tee src/a src/deep/b .vscode/settings.json >.envrc
	chmod 555 src/deep
	chmod 750 src/a
	ln -s src/a link
	git add .
	git commit -qm first
	echo never committed >notes`

func TestUndoOfALiveShare(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("app", undoProject)
	t.Cleanup(func() { u.hostSh("app", "chmod -R u+w .") })
	before := u.fingerprint("app")
	run := func(u *user, script string, flags ...string) result {
		args := append([]string{"run", "--share", ".:rw"}, flags...)
		return u.finish(u.inProject("app", append(args, "--", "sh", "-ec", script)...))
	}
	undo := func(u *user, args ...string) result {
		return u.finish(u.inProject("app", append([]string{"undo"}, args...)...))
	}

	u.run("after a run has removed everything", func(u *user) {
		run(u, "rm -rf ./* ./.[a-z]*", "--name", "wrecker")
		require.NoFileExists(u, u.path("app/notes"))
		wrecked := u.fingerprint("app")
		r := undo(u)
		assert.Regexp(u, `(?s)restore +notes\n.*restore +src/\n.*no terminal`, r.stderr)
		assert.Equal(u, wrecked, u.fingerprint("app"))

		r = undo(u, "--yes")
		require.Zero(u, r.status, r.stderr)
		assert.Equal(u, before, u.fingerprint("app"))
		assert.NotContains(u, u.must("ls"), "held")
		u.requireCleanFsck("app")

		u.must("undo", "wrecker", "--to", "2", "--yes")
		assert.Equal(u, wrecked, u.fingerprint("app"))
		u.must("undo", "wrecker", "--to", "1", "--yes")
		assert.Equal(u, before, u.fingerprint("app"))
	})
	u.run("the host's later edits stay", func(u *user) {
		run(u, "echo guest | tee notes src/a >made; mkdir dir; echo guest >dir/file; echo more >>large")
		u.write("app/notes", "mine")
		u.write("app/dir/mine", "mine")
		r := undo(u, "--yes")
		assert.Equal(u, 1, r.status)
		assert.Contains(u, r.stderr, "notes: you have changed it since")
		assert.Equal(u, "mine\nmineold\n", u.hostSh("app", "cat notes; echo; cat dir/* src/a"))
		u.hostSh("app", "rm -r dir; echo never committed >notes")
		assert.Equal(u, before, u.fingerprint("app"))
	})
	u.run("a commit is taken back though the host's git has looked since", func(u *user) {
		run(u, "echo guest >src/a; git commit -qam guest", u.withGit()...)
		u.hostSh("app", "git status")
		r := undo(u, "--yes")
		assert.Zero(u, r.status, r.stderr)
		assert.Equal(u, "?? notes\nfirst\n", u.hostSh("app", "git status --short; git log --format=%s"))
		before = u.fingerprint("app")
	})
	u.run("a change through one hard link is undone under all", func(u *user) {
		u.hostSh("app", "ln notes src/linked")
		linked := u.fingerprint("app")
		run(u, "echo guest >>notes; chmod 444 notes; rm notes")
		r := undo(u, "--yes")
		assert.Zero(u, r.status, r.stderr)
		assert.Regexp(u, `revert +src/linked\n`, r.stderr)
		assert.Equal(u, linked, u.fingerprint("app"))
		u.hostSh("app", "rm src/linked")
	})
	u.run("a full checkpoint refuses to lose more", func(u *user) {
		r := run(u, "rm large", "--undo-size", "1M")
		assert.Contains(u, r.stderr, "--undo-size")
		assert.Equal(u, before, u.fingerprint("app"))
	})
	u.run("each command of a running VM, newest first", func(u *user) {
		u.boot("--share", "app:/app:rw", "-w", "/app")
		var states []string
		scripts := []string{"mv src lib; echo 1 >>large", "truncate -s 5 large; rm link", "mv large lib/a"}
		for _, script := range scripts {
			states = append(states, u.fingerprint("app"))
			u.sh(script)
		}
		for i := range states {
			u.must("undo", "vm", "--yes")
			require.Equal(u, states[len(states)-1-i], u.fingerprint("app"))
			u.eventually("the guest sees it", func() bool { return u.try(fingerprint).stdout == u.fingerprint("app") })
		}
		u.refused("nothing", "undo", "vm", "--yes")
	})
	u.run("it can be turned off, and pruned", func(u *user) {
		u.must("rm", "-f", "vm")
		u.must("prune", "--yes", "history")
		run(u, "rm notes", "--undo-size", "0")
		assert.Equal(u, 125, undo(u, "--yes").status)
		assert.NotContains(u, u.must("df"), "history")
	})
}

func TestUndoAfterRandomChanges(t *testing.T) {
	u := newUser(t)
	for _, name := range []string{"a/a/a", "a/a/b", "a/b", "a/c/d", "b/a", "b/b/c", "c"} {
		u.write("work/"+name, strings.Repeat(name, 300_000))
	}
	u.hostSh("work", "ln a/b b/c; ln c a/c/a")
	u.bootWithProbe("--share", "work:/work:rw")
	states := map[int]string{}
	for seed := range rounds(4, 40) {
		state := u.fingerprint("work")
		u.sh(fmt.Sprintf("rm -rf /local; cp -a /work /local; probe model /work /local %d 200", seed))
		states[u.lastCheckpoint().Number] = state
	}
	u.sh("seq 1000 >/work/linked")
	state := u.fingerprint("work")
	u.sh("cd /work; ln linked second; echo >second")
	states[u.lastCheckpoint().Number] = state
	for number, state := range states { // The order is random, so it also goes forward again.
		u.must("undo", "vm", "--yes", "--to", strconv.Itoa(number))
		require.Equal(t, state, u.fingerprint("work"), "checkpoint %d", number)
	}
}

func TestKillingAnUndoOfALiveShare(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("app", crashProject+"\nmkdir many; for i in $(seq 300); do seq $i >many/$i; done")
	old := u.fingerprint("app")
	u.must("run", "--name", "vm", "--share", "app:/app:rw", "-w", "/app", "--", "sh", "-ec",
		"mv long moved; echo more >>moved; rm -r dir kind many; echo new >dir; mkdir kind; echo new >kind/file")
	changed := u.fingerprint("app")
	args, checks := []string{"undo", "vm", "--yes", "--to", "1"}, 0
	redo := func() {
		require.Equal(t, old, u.fingerprint("app"))
		u.must("undo", "vm", "--yes", "--to", "2")
		require.Equal(t, changed, u.fingerprint("app"))
	}
	changes, took := u.measureCommand(args, redo)
	for cut := range u.killPoints(args, changes, took, 40, 12) {
		u.eventually("its helpers have ended", func() bool { return len(otherProcesses()) == 0 })
		u.must("ls") // Any command finishes it.
		if now := u.fingerprint("app"); now != old {
			require.Equal(t, changed, now, cut)
			u.must(args...)
		}
		redo()
		checks++
	}
	t.Log(checks, "checks")
}
