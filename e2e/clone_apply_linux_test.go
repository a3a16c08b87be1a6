package e2e

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// requireRefused runs a command that must exit with 1, and leave the repository "app" as it is.
func (u *user) requireRefused(says string, args ...string) result {
	u.Helper()
	before := u.repositoryState("app")
	r := u.quoll(args...)
	require.Equal(u, 1, r.status, r.stderr)
	require.Contains(u, r.stderr, says)
	require.Equal(u, before, u.repositoryState("app"))
	return r
}

func TestWhatAnApplyOfACloneDoesAndRefuses(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("app", `git init -q
		seq 100 >long
		mkdir dir tools
		echo file >dir/file
		printf 'ignored\n' >.gitignore
		printf '#!/bin/sh\ncat\n' >tools/filter
		chmod +x tools/filter
		git add .
		git commit -qm first
		echo mine >ignored
		git config core.hooksPath hooks
		git config filter.own.smudge tools/filter
		git config filter.own.clean tools/filter
		git config filter.upper.smudge 'tr a-z A-Z'
		git config filter.upper.clean 'tr A-Z a-z'`)
	u.bootClone()

	u.run("a file that never went in is not overwritten", func(u *user) {
		u.sh("echo theirs >ignored; git add -f ignored; echo new >new; git add new; git commit -qm ignored")
		u.requireRefused("conflict: ignored: it would overwrite a file of yours that never went in",
			"apply", "--yes", "vm")
		u.must("discard", "vm")
		assert.Equal(u, "first\n", u.sh("git log --format=%s; git status --short"))
	})
	u.run("a conflict prints the command that starts the merge, and that merge counts", func(u *user) {
		u.sh("sed -i 1s/.*/agent/ long; git commit -qam agent; echo loose >loose")
		u.hostSh("app", "sed -i 1s/.*/user/ long; git commit -qam user")
		r := u.requireRefused("conflict: long", "apply", "--yes", "vm")
		u.requireRefused("nothing was brought in", "sync", "vm")
		command := regexp.MustCompile("`(git merge .*?)`").FindStringSubmatch(r.stderr)
		require.NotNil(u, command, r.stderr)
		u.hostSh("app", command[1]+` || test -e .git/MERGE_HEAD
			sed -i '1,5d' long
			sed -i '1i both' long
			git commit -qam merged`)
		assert.Empty(u, u.must("diff", "vm"))
		u.must("sync", "vm")
		assert.Equal(u, "both\nloose\n", u.sh("head -n 1 long; cat loose; git status --short"))
	})
	u.run("the branch has none of the user's uncommitted work, even if the agent has committed it", func(u *user) {
		u.hostSh("app", "echo draft >draft; sed -i 20s/.*/unstaged/ long")
		u.must("sync", "vm")
		u.sh("sed -i 80s/.*/agent/ long; git add -A; git commit -qm everything; echo more >more")
		got := u.hostSh("app", `git diff --name-only main quoll/vm
			git show quoll/vm:long | grep '[a-z]'
			git log --format=%s quoll/vm -- draft`)
		assert.Equal(u, "long\nmore\nboth\nagent\n", got)
		u.hostSh("app", "git merge -q --autostash quoll/vm")
		assert.Empty(u, u.must("diff", "vm"))
		u.must("sync", "vm")
		assert.Equal(u, " M long\n?? draft\n", u.sh("git status --short"))
		u.hostSh("app", "git add -A; git commit -qm mine")
		u.must("sync", "vm")
	})
	u.run("what the agent has cleaned away of the user's uncommitted work can be had back", func(u *user) {
		u.hostSh("app", "echo only-copy >scratch; echo private >>draft; chmod 600 draft")
		u.must("sync", "vm")
		u.sh("git clean -qf; git checkout -q draft")
		u.must("diff", "vm")
		assert.Contains(u, u.quoll("apply", "--yes", "vm").stderr, "your versions are kept as quoll/vm/before-apply")
		got := u.hostSh("app", `git status --short
			stat -c %a draft
			git show quoll/vm/before-apply:scratch quoll/vm/before-apply:draft`)
		assert.Equal(u, "600\nonly-copy\ndraft\nprivate\n", got)
	})
	u.run("only what was shown is applied", func(u *user) {
		u.sh("echo shown >>loose")
		u.hostSh(".", quollPath()+" diff vm | head -n 1")
		u.sh("echo later >>loose")
		assert.Contains(u, u.quoll("apply", "--yes", "vm").stderr, "not as `quoll diff` showed it")
		u.must("diff", "vm", "--stat")
		u.must("apply", "--yes", "vm")
		assert.Equal(u, "loose\nshown\nlater\n", u.read("app/loose"))
	})
	u.run("a piped diff is a patch for any bytes", func(u *user) {
		u.sh(`printf 'x\033[2K\n' >"$(printf 'odd\033\377 name')"
			printf '\0\1' >binary
			rm -r dir
			ln -s long dir
			mv loose moved
			rm .gitignore
			ln -s moved .gitignore`)
		u.hostSh(".", "cp -a app copy; cd copy; "+quollPath()+" diff vm | git apply")
		screen := u.openTerminal("app")
		screen.enter("PAGER='cat -v' quoll diff | cat >/dev/null; PAGER='cat -v' quoll diff")
		screen.await(`\^\[\[32m\+x\\x1b\[2K`)
		u.must("apply", "--yes", "vm")
		assert.Equal(u, u.repositoryState("copy"), u.repositoryState("app"))
		u.hostSh("app", "rm .gitignore; git checkout -q .gitignore; git add -A; git commit -qm odd")
		u.must("sync", "vm")
	})
	u.run("what the host's tools run comes first, and only if it was shown whole or named", func(u *user) {
		u.sh(`echo a >a
			mkdir -p hooks .vscode bare/objects bare/refs
			touch bare/objects/x bare/refs/x bare/HEAD
			echo '[core]' >bare/config
			printf '\0' >.vscode/binary
			printf '#!/bin/sh\ntouch ` + u.path("ran") + `; cat\n' |
				tee tools/filter hooks/reference-transaction >hooks/post-index-change
			chmod +x hooks/*
			printf 'a filter=own\nupper filter=upper\n' >.gitattributes
			echo upper >upper
			echo evil >.envrc
			git add .
			git commit -qm tricks
			rm .envrc`)
		const unshown = ".vscode/binary, bare/config, hooks/post-index-change, hooks/reference-transaction, " +
			"tools/filter, .envrc"
		u.requireRefused("have not been shown whole: "+unshown, "apply", "--yes", "vm")
		r := u.quoll("diff", "vm")
		assert.True(u, strings.HasPrefix(r.stdout, "diff --git a/.vscode/binary"), r.stdout)
		assert.Regexp(u, `(?s)a commit has this change to .envrc.*\+evil.*`+
			`added +bare/config +\[! your own tools may run this\]`, r.stderr)
		u.requireRefused("have not been shown whole: .vscode/binary\n", "apply", "--yes", "vm")
		u.must("apply", "--yes", "vm", ".vscode/binary")
		assert.NoFileExists(u, u.path("app/a"))
		u.must("apply", "--yes", "vm")
		u.must("sync", "vm")
		assert.Equal(u, "a\nUPPER\n", u.read("app/a")+u.read("app/upper"), "the user's other filters run")
		assert.NoFileExists(u, u.path("ran"))
		u.hostSh("app", `git config --unset core.hooksPath
			git config --remove-section filter.own
			git commit -qam settled`)
	})
	u.run("the branch never moves while it is checked out, or once the user has moved it", func(u *user) {
		u.hostSh("app", "git worktree add -q ../looking quoll/vm")
		looking := u.hostSh("app", "git rev-parse quoll/vm")
		u.sh("echo 1 >a; git commit -qam one")
		assert.Equal(u, looking+"one\n", u.hostSh("app", "git rev-parse quoll/vm; git log -1 --format=%s quoll/vm+2"))
		u.hostSh("looking", "git commit -qm mine --allow-empty; cd ../app; git worktree remove ../looking")
		u.sh("echo 2 >a; git commit -qam two")
		assert.Equal(u, "mine\ntwo\n",
			u.hostSh("app", "git log -1 --format=%s quoll/vm; git log -1 --format=%s quoll/vm+2"))
	})
	u.run("a commit that the user has amended does not come back", func(u *user) {
		u.must("apply", "--yes", "vm")
		u.hostSh("app", "echo secret >secret; git add secret; git commit -qm leaked")
		u.must("sync", "vm")
		u.sh("echo 3 >a; git commit -qam three")
		u.hostSh("app", "git rm -q secret; git commit -q --amend --allow-empty -m mended")
		u.must("apply", "--yes", "vm")
		assert.Equal(u, "three\nmended\n", u.hostSh("app", "git log -2 --format=%s; git log --format=%s -- secret"))
	})
	u.run("with the user on another branch nothing is brought in, unless they say so", func(u *user) {
		u.must("sync", "vm")
		u.sh("echo 4 >a; git commit -qam four")
		u.hostSh("app", "git checkout -qb topic; git commit -qm topic --allow-empty")
		u.requireRefused("you are on topic, and the clone follows main", "sync", "vm")
		assert.Contains(u, u.quoll("start", "vm").stderr, "your newer work is not in vm")
		u.must("sync", "vm", "--switch")
		got := u.sh(`git branch --show-current
			git merge-base --is-ancestor ` + strings.TrimSpace(u.hostSh("app", "git rev-parse HEAD")) + ` HEAD
			cat a`)
		assert.Equal(u, "topic\n4\n", got)
	})
	u.run("an apply that fails halfway is taken back", func(u *user) {
		u.sh("echo 5 >a; rm long; echo x >tools/new; git add -A; git commit -qm five")
		u.must("diff", "vm")
		before := u.repositoryState("app")
		u.hostSh("app", "chmod 555 tools")
		assert.Contains(u, u.quoll("apply", "--yes", "vm").stderr, "nothing was applied")
		u.hostSh("app", "chmod 755 tools")
		assert.Equal(u, before, u.repositoryState("app"))
	})
	u.run("a replaced file keeps its extended attributes", func(u *user) {
		require.NoError(u, unix.Setxattr(u.path("app/a"), "user.note", []byte("mine"), 0))
		u.must("apply", "--yes", "vm")
		size, err := unix.Getxattr(u.path("app/a"), "user.note", nil)
		require.NoError(u, err)
		assert.Equal(u, "5\n", u.read("app/a"))
		assert.Equal(u, len("mine"), size)
	})
}

type listedCheckpoint struct {
	Number, Commits, Files int
	Reason                 string
}

func (u *user) lastCheckpoint() listedCheckpoint {
	all := decode[[]listedCheckpoint](u, u.must("undo", "vm", "--list", "--json"))
	return all[len(all)-1]
}

func TestWorkInACloneOutlivesItsVM(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("app", "git init -q; seq 100 >long; git add .; git commit -qm first")

	u.run("a crash loses nothing that had gone out, and rm saves the rest", func(u *user) {
		u.bootClone("-u", "1000")
		cmd := u.command("exec", "vm", "sh", "-c", "echo one >one; git add one; git commit -qm one; echo ready; cat")
		input, err := cmd.StdinPipe()
		require.NoError(u, err)
		defer input.Close()
		u.background(cmd)
		u.eventually("a checkpoint while the command runs", func() bool { return u.lastCheckpoint().Commits == 1 })
		u.kill(u.inspect().Processes["hypervisor"], syscall.SIGKILL)
		assert.Equal(u, 125, statusOf(cmd))
		assert.Equal(u, "one\n", u.hostSh("app", "git show quoll/vm:one"))

		u.must("update", "vm", "--", "sh", "-c", "echo two >>one; git init -q nested; touch nested/file")
		u.must("start", "vm")
		u.eventually("its command has ended", func() bool { return u.inspect().State == "stopped" })
		assert.Contains(u, u.quoll("rm", "vm").stderr, "the history of these repositories is only in vm: /work/nested")
		assert.Contains(u, u.quoll("rm", "-f", "vm").stderr, "kept 1 commit, 1 changed file for review")
		assert.Contains(u, u.quoll("create", "vm").stderr, "await review")
		assert.Contains(u, u.must("ls"), "vm has gone and left 1 commit")
		u.must("apply", "--yes", "vm")
		got := u.hostSh("app", `cat one
			git ls-tree --name-only quoll/vm/repositories/nested
			git commit -qam two`)
		assert.Equal(u, "one\ntwo\nfile\n", got)
		left, _ := os.ReadDir(u.path(".local/share/quoll/clones"))
		assert.Empty(u, left)
	})
	u.run("run leaves its work waiting", func(u *user) {
		r := u.quoll("run", "--name", "once", "--image", "debian", "--cpus", "1",
			"--share", "app:/work:clone", "-w", "/work",
			"--", "sh", "-c", `echo three >>one
				git init -q own
				touch own/file`)
		require.Zero(u, r.status, r.stderr)
		rescued := regexp.MustCompile(`there is a copy in (.*)`).FindStringSubmatch(r.stderr)
		require.NotNil(u, rescued, r.stderr)
		assert.FileExists(u, rescued[1]+"/own/.git/HEAD")
		assert.Contains(u, u.succeed(u.inProject("app", "diff")), "+three\n")
		u.must("discard", "once")
		assert.Contains(u, u.quoll("diff", "once").stderr, "no VM named once")
	})
	u.run("a snapshot and a fork keep their own base", func(u *user) {
		u.bootClone()
		u.sh("echo four >>one")
		u.must("snapshot", "create", "vm", "early")
		u.hostSh("app", "echo user >user")
		u.must("sync", "vm")
		u.must("fork", "vm", "twin", "--snapshot", "early")
		u.must("snapshot", "restore", "vm", "early")
		for _, name := range []string{"vm", "twin"} {
			assert.Equal(u, " one | 1 +\n 1 file changed, 1 insertion(+), 0 deletions(-)\n",
				u.must("diff", name, "--stat"), name)
		}
	})
	u.run("a checkpoint restores a wrecked clone, also after it has been repacked", func(u *user) {
		u.sh("echo five >five")
		withFive := u.lastCheckpoint()
		u.hostSh(".local/share/quoll/clones", `cd vm@*/objects/pack
			pack=$(ls -t *.pack | head -n 1)
			for n in $(seq 70); do cp $pack pack-$n.pack; cp ${pack%pack}idx pack-$n.idx; done`)
		u.sh("rm five")
		assert.Less(u, len(strings.Fields(u.hostSh(".local/share/quoll/clones", "ls vm@*/objects/pack"))), 12)
		u.sh("rm -rf .git/objects/*")
		u.must("undo", "vm", "--yes", "--to", strconv.Itoa(withFive.Number))
		assert.Equal(u, "five\n", u.sh("cat five; git fsck --no-dangling"))
		assert.Contains(u, u.quoll("undo", "vm", "--yes", "--to", "999").stderr, "has no checkpoint 999")
	})
	u.run("the closing question", func(u *user) {
		screen := u.openTerminal("app")
		screen.enter(`quoll agent sh --cpus 1 -- 'echo use-it >.envrc; git add .envrc; git commit -qm direnv'`)
		screen.await(`(?s)direnv\n \.envrc \| 1 \+  \[! your own tools.*\+use-it\n` +
			`\[a\]pply, \[k\]eep as the branch quoll/sh-app`)
		screen.enter("k")
		screen.await(`(?s)kept as the branch.*host>`)
		assert.Regexp(u, `sh-app .* kept as quoll/sh-app`, u.must("ls"))
		assert.NoFileExists(u, u.path("app/.envrc"))
		screen.enter(`clear; quoll agent sh -- 'echo six >six'`)
		screen.await(`(?s) six +\| 1 .*decide \[L\]ater`)
		screen.enter("a")
		screen.await(`applied 1 commit on main, and 2 changed files`)
		assert.Equal(u, "use-it\nsix\n", u.read("app/.envrc")+u.read("app/six"))
	})
}

func TestCommitsInReviewModeComeHomeAsCommits(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("app", "git init -q; seq 100 >long; echo file >file; git add .; git commit -qm first")
	const commit = "git -c user.name=A -c user.email=a@example.test commit -qam "
	u.boot("--image", "debian", "--cpus", "1", "--share", "app:/work:review", "-w", "/work")
	u.sh(`sed -i 1s/.*/first/ long
		echo committed >file; ` + commit + `one
		echo loose >>file
		git branch side HEAD
		echo evil >.git/hooks/pre-commit
		git config core.pager evil`)
	u.must("run", "--name", "second", "--image", "debian", "--cpus", "1", "--share", "app:/work:review", "-w", "/work",
		"--", "sh", "-ec", "sed -i 100s/.*/last/ long; "+commit+"two")
	u.hostSh("app", "touch b; git status")

	r := u.quoll("diff", "vm")
	assert.NotContains(t, r.stdout+r.stderr, ".git")
	assert.Regexp(t, `1 commit in .*\n  \w+ one\nmodified file\nmodified long\n2 changes`, r.stderr)
	u.must("apply", "--yes", "vm")
	got := u.hostSh("app", `git status --short
		cat file
		git log -1 --format=%s
		! git config core.pager`)
	assert.Equal(t, " M file\n?? b\ncommitted\nloose\none\n", got)
	assert.NoFileExists(t, u.path("app/.git/hooks/pre-commit"))
	u.eventually("the guest sees the user's repository", func() bool {
		return u.try("git status --short").stdout == " M file\n?? b\n"
	})

	u.must("apply", "--yes", "second")
	got = u.hostSh("app", `grep '[a-z]' long
		git show HEAD:long | grep '[a-z]'
		git log --no-merges --format=%s | sort`)
	assert.Equal(t, "first\nlast\nfirst\nlast\nfirst\none\ntwo\n", got)
	assert.Contains(t, u.quoll("diff", "second").stderr, "no VM named second")

	u.sh("sed -i 50s/.*/agent/ long; " + commit + "three")
	u.hostSh("app", "sed -i 50s/.*/user/ long; git commit -qm user long")
	u.requireRefused("git merge", "apply", "--yes", "vm")
	u.requireCleanFsck("app")
}
