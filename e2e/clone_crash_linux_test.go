package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const crashProject = `git init -q
	seq 100 >long
	mkdir dir
	echo old | tee dir/file deleted >kind
	git add .
	git commit -qm first
	echo staged >staged
	git add staged`

const crashWork = `sed -i 1s/.*/agent/ long
	rm -r dir deleted kind
	echo new >dir
	mkdir kind
	echo new >kind/file
	git add -A
	git commit -qm agent
	echo loose >loose`

func TestKillingAnApplyOfAClone(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("app", crashProject)
	u.bootClone()
	u.sh(crashWork)
	u.must("stop", "vm")
	u.hostSh("app", "sed -i 100s/.*/user/ long; git commit -qm user long; sed -i 50s/.*/uncommitted/ long")
	u.hostSh(".", "mkdir saved; cp -a app .local/share/quoll/clones saved")
	restore := func() {
		u.hostSh(".", "rm -rf app .local/share/quoll/clones; cp -a saved/app .; cp -a saved/clones .local/share/quoll")
	}
	// Commits that have the same time have no one order.
	look := func() []string { return slices.Sorted(strings.Lines(u.repositoryState("app"))) }
	args, old, checks := []string{"apply", "--yes", "vm"}, look(), 0
	var done []string
	changes, took := u.measureCommand(args, func() {
		done = look()
		restore()
	})
	require.NotEqual(t, old, done)
	for cut := range u.killPoints(args, changes, took, 45, 16) {
		u.eventually("its helpers have ended", func() bool { return len(otherProcesses()) == 0 })
		waits := strings.Contains(u.must("ls"), "1 commit")
		if waits {
			require.Equal(t, old, look(), cut)
			u.must(args...)
		}
		require.Equal(t, done, look(), cut)
		u.requireCleanFsck("app")
		checks++
		restore()
	}
	t.Log(checks, "checks")
}

func TestKillingASyncOrAnUndo(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("app", crashProject)
	u.bootClone()
	u.sh(crashWork)
	u.must("diff", "vm")
	worked := strconv.Itoa(u.lastCheckpoint().Number)
	u.hostSh("app", "sed -i 100s/.*/user/ long; git commit -qm user long; echo untracked >untracked")
	host := u.repositoryState("app")
	// The guest's files, and what Quoll takes for the agent's work, must be those of one and the same side of the
	// command.
	look := func() string {
		return u.sh(`git log --format=%s | sort
			git status --short
			grep -r --exclude-dir=.git '[a-z]' . | sort`) + u.must("diff", "vm")
	}
	restore := func() { u.must("undo", "vm", "--yes", "--to", worked) }
	old, checks := look(), 0
	for _, line := range []string{"sync vm", "undo vm --yes --to 1"} {
		u.run(strings.Fields(line)[0], func(u *user) {
			args := strings.Fields(line)
			var done string
			changes, took := u.measureCommand(args, func() {
				done = look()
				restore()
			})
			require.NotEqual(u, old, done)
			for cut := range u.killPoints(args, changes, took, 20, 2) {
				u.eventually("its helpers have ended", func() bool { return len(otherProcesses()) == 6 })
				if now := look(); now != done {
					require.Equal(u, old, now, cut)
					u.must(args...)
					require.Equal(u, done, look(), cut)
				}
				require.Equal(u, host, u.repositoryState("app"), cut)
				checks++
				restore()
			}
		})
	}
	t.Log(checks, "checks")
}
