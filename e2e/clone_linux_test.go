package e2e

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/internal/testbed/sealed"
)

// newGitUser has a name for git, the image "debian", and an agent "sh" that runs its argument there.
func newGitUser(t *testing.T) *user {
	u := newUser(t)
	u.write(".gitconfig", "[user]\nname = Test User\nemail = user@example.test\n"+
		"[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n")
	u.write(".config/quoll/agents.toml",
		"[agent.sh]\nbase = 'debian'\nrun = 'exec sh -ec \"$1\"'\nprivate = ['node_modules']\n")
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	return u
}

// hostSh runs a script on the host, which must succeed.
func (u *user) hostSh(dir, script string) string {
	u.Helper()
	require.NoError(u, os.MkdirAll(u.path(dir), 0o755))
	cmd := u.program("sh", "-ec", script)
	cmd.Dir = u.path(dir)
	return u.succeed(cmd)
}

// shAgent has the agent "sh" run a script.
func (u *user) shAgent(dir, script string, flags ...string) *exec.Cmd {
	return u.inProject(dir, slices.Concat([]string{"agent", "sh", "--cpus", "1"}, flags, []string{"--", script})...)
}

// runShAgent is shAgent for a script that must succeed.
func (u *user) runShAgent(dir, script string, flags ...string) result {
	u.Helper()
	r := u.finish(u.shAgent(dir, script, flags...))
	require.Zero(u, r.status, r.stdout+r.stderr)
	return r
}

// bootClone starts vm with a clone of the repository "app" as /work.
func (u *user) bootClone(flags ...string) {
	u.Helper()
	clone := []string{"--image", "debian", "--cpus", "1", "--share", "app:/work:clone", "-w", "/work"}
	u.boot(append(clone, flags...)...)
}

// repositoryState describes a working tree, its index and its branch, and shows any file that an apply has left.
func (u *user) repositoryState(dir string) string {
	u.Helper()
	return u.hostSh(dir, `find . -name .git -prune -o -type f -exec cksum {} + -o -printf '%p %l\n' | sort
		find . -name .git -prune -o -type f -perm -u+x -print | sort
		git ls-files --stage
		git log --format='%T %s' || true
		find .git -maxdepth 1 -name '*quoll*' -o -name '*.lock'`)
}

func (u *user) requireCleanFsck(dir string) {
	u.Helper()
	u.hostSh(dir, "git fsck --strict --no-dangling")
}

func TestAnAgentsCloneKeepsTheUsersWorkAndKeysSafe(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("library", "git init -q; echo library >file; git add .; git commit -qm library")
	u.hostSh("app", `git init -q
		mkdir -p test/fixtures/node_modules/dep .vscode src
		seq 100 >src/long
		echo dep >test/fixtures/node_modules/dep/index.js
		echo A=example >.env.example
		echo main | tee .pre-commit-config.yaml >.vscode/settings.json
		printf '.venv\nCLAUDE.local.md\n' >.gitignore
		git submodule add -q ../library library
		git add .
		git commit -qm first
		git submodule deinit -q library
		git checkout -qb other
		echo other | tee .pre-commit-config.yaml >.vscode/settings.json
		git commit -qam other
		git checkout -q main
		git remote add origin https://user:made-up-token@git.test/team/app.git
		git config http.extraHeader 'Authorization: made-up-header'
		echo made-up-stash >stashed
		git stash -qu
		git gc -q
		echo made-up-hook >.git/hooks/pre-push
		echo made-up-key >.env
		echo notes >CLAUDE.local.md
		echo draft >draft
		mkdir .venv
		touch .venv/python`)
	before := u.repositoryState("app")
	const name = "sh-app"

	u.run("it reads no key, and the summary says how to give it one", func(u *user) {
		r := u.runShAgent("app", `ls -A
			git remote get-url origin
			git status --short
			grep -r made-up- . || git cat-file --batch-all-objects --batch | grep -a made-up- || true`)
		want := ".env.example\n.git\n.gitignore\n.gitmodules\n.pre-commit-config.yaml\n.vscode\n" +
			"CLAUDE.local.md\ndraft\nlibrary\nsrc\ntest\nhttps://git.test/team/app.git\n?? draft\n"
		assert.Equal(u, want, r.stdout)
		assert.Contains(u, r.stderr, "but not .env, which may hold keys; to bring them in, add --include .env\n")
		assert.Contains(u, r.stderr, "0 changes")
		assert.Equal(u, u.hostSh("app", "git rev-parse main"), u.hostSh("app", "git rev-parse quoll/"+name))
		included := u.runShAgent("app", `cat .env; grep " $PWD " /proc/mounts | cut -d ' ' -f 3`,
			"--include", ".env").stdout
		assert.Equal(u, "made-up-key\next4\n", included)
		u.must("update", name, "--uninclude", ".env")
	})
	u.must("start", name)
	u.run("it commits as the user, and no tracked file looks deleted", func(u *user) {
		r := u.runShAgent("app", `test ! -e .env
			sed -i 1s/1/one/ src/long
			git commit -qam one
			git show --format='%an %ae' --name-status`)
		assert.Equal(u, "Test User user@example.test\n\nM\tsrc/long\n", r.stdout)
		assert.Regexp(u, `1 commit in .*\n  \w{7} one\n src/long \| 2 \+-\n 1 file changed.*\n`+
			`quoll: the work is on the branch quoll/sh-app\n`, r.stderr)
		assert.Regexp(u, name+` .*/app +1 commit, 1 changed file`, u.must("ls"))
	})
	u.run("removing .git loses nothing on either side", func(u *user) {
		r := u.runShAgent("app", "echo kept >>src/long; rm -rf .git")
		assert.Contains(u, r.stderr, "is back as it was")
		assert.Equal(u, before, u.repositoryState("app"))
		assert.Equal(u, "one\nfirst\n M src/long\n?? draft\n",
			u.runShAgent("app", "git log --format=%s; git status --short").stdout)
		u.runShAgent("app", "rm -rf .git ./* .vscode")
		u.must("undo", "--yes", name)
		got := u.runShAgent("app", `tail -n 1 src/long
			cat draft CLAUDE.local.md
			git checkout -q src/long`).stdout
		assert.Equal(u, "kept\ndraft\nnotes\n", got)
	})
	u.run("git's own commands and the agents' tools work", func(u *user) {
		u.hostSh("library", "git bundle create -q ../library.bundle main HEAD")
		u.must("cp", "library.bundle", name+":/root")
		r := u.runShAgent("app", `git checkout -q other
			git status --short
			cat .vscode/settings.json
			git checkout -q main
			git checkout -qb merged
			git merge -q --no-edit other
			git rebase -q other
			echo x >>.vscode/settings.json
			git stash -q
			git stash pop -q
			git stash -q
			git checkout -q main
			git worktree add -q .claude/worktrees/side
			echo side >.claude/worktrees/side/side
			git lfs install >/dev/null
			git config submodule.library.url /root/library.bundle
			git -c protocol.file.allow=always submodule -q update --init
			cat library/file
			git config core.hooksPath .husky/_
			mkdir -p .husky/_
			echo '*' >.husky/_/.gitignore
			echo {} >.claude/settings.local.json
			rm .claude/settings.local.json`)
		assert.Equal(u, "?? draft\nother\nlibrary\n", r.stdout)
		const want = "one\nother\nfirst\nside\nother\nx\n"
		assert.Equal(u, want, u.hostSh("app", `git log --format=%s quoll/sh-app/heads/merged
			git show quoll/sh-app/worktrees/side:side
			git show "$(git for-each-ref --format='%(refname)' refs/quoll/sh-app/stash)":.vscode/settings.json`))
	})
	u.run("the diff has the agent's changes and nothing else", func(u *user) {
		u.runShAgent("app", `mkdir .venv
			seq 400 | sed 's,^,.venv/,' | xargs touch
			git mv test/fixtures test/data
			git commit -qm moved
			echo more >>draft`)
		listed := decode[[]struct{ Path, Change string }](u, u.succeed(u.inProject("app/src", "diff", "--json")))
		changes := []struct{ Path, Change string }{
			{"draft", "modified"},
			{"src/long", "modified"},
			{"test/data/node_modules/dep/index.js", "renamed"},
		}
		assert.Equal(u, changes, listed)
		assert.Contains(u, u.must("diff", name, "--stat"), "3 files changed, 2 insertions(+), 1 deletion(-)")
		got := u.hostSh("app", `git log --format=%s quoll/sh-app
			! git cat-file -e quoll/sh-app:draft`)
		assert.Equal(u, "moved\none\nfirst\n", got, "the branch holds no uncommitted file of the user's")
	})
	u.run("after an apply, the user's next commit keeps the agent's", func(u *user) {
		u.hostSh("app", "touch b; git status")
		u.must("apply", "--yes", name)
		assert.Equal(u, "?? b\n?? draft\ndraft\nmore\n",
			u.hostSh("app", "git status --short | grep -v .env; cat draft"))
		assert.Equal(u, "A\tb\n", u.hostSh("app", "git add b; git commit -qm b; git show --format= --name-status"))
		assert.Empty(u, u.must("diff", name))
		u.requireCleanFsck("app")
	})
	u.run("a hidden file that is tracked stays out, and is not deleted", func(u *user) {
		u.hostSh("app", "echo made-up-edit >>.env.example")
		r := u.runShAgent("app", `test ! -e .env.example
			git show HEAD:.env.example
			echo two >>b
			git commit -qam two
			git show --format= --name-status`, "--name", "hiding", "--hide", ".env*")
		assert.Equal(u, "A=example\nM\tb\n", r.stdout)
		assert.Contains(u, r.stderr, "with .env.example left out of its working tree; git's history still holds that")
		u.must("apply", "--yes", "hiding")
		assert.Equal(u, "two\nA=example\nmade-up-edit\n", u.hostSh("app", "cat b .env.example"))
		assert.Contains(u, u.finish(u.shAgent("app", "true", "--name", "hiding", "--live")).stderr,
			"git tracks .env.example")
	})
	u.run("live, it reads no key either, and a tracked file in a private folder is there", func(u *user) {
		u.hostSh("app", "git checkout -q .env.example")
		r := u.runShAgent("app", `test ! -e .env
			grep -s made-up .git/config || true
			echo live >>b
			git commit -qam live
			git show --format=%an --name-status`, "--name", "live", "--live")
		assert.Equal(u, "Test User\n\nM\tb\n", r.stdout)
		assert.Contains(u, r.stderr, "add --include .git/config --include .env\n")
		assert.Equal(u, "two\nlive\n", u.read("app/b"))
	})
}

func TestAgentsOnOneRepositoryApplyInAnyOrder(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("app", "git init -q; seq 100 >long; git add .; git commit -qm first")
	names, lines := []string{"first", "middle", "last"}, []string{"1", "50", "100"}
	var inputs []io.Closer
	var agents []*exec.Cmd
	for i, name := range names {
		script := "sed -i " + lines[i] + "s/.*/" + name + "/ long; git commit -qam " + name +
			"; echo ready; cat; touch " + name
		cmd := u.shAgent("app", script, "--name", name, "--memory", "512M")
		input, err := cmd.StdinPipe()
		require.NoError(t, err)
		u.background(cmd)
		inputs, agents = append(inputs, input), append(agents, cmd)
	}
	u.hostSh("app", "sed -i 25s/.*/user/ long; git commit -qam user; sed -i 75s/.*/uncommitted/ long")
	for i := range agents {
		require.NoError(t, inputs[i].Close())
		require.Zero(t, statusOf(agents[i]))
	}
	assert.Contains(t, u.finish(u.inProject("app", "diff")).stderr, "name one of first, last, middle")
	u.hostSh(".", "mkdir saved; cp -a app .local/share/quoll/clones saved")
	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		u.hostSh(".", "rm -rf app .local/share/quoll/clones; cp -a saved/app .; cp -a saved/clones .local/share/quoll")
		for _, i := range order {
			u.must("apply", "--yes", names[i])
		}
		assert.Equal(t, "first\nuser\nmiddle\nuncommitted\nlast\n", u.hostSh("app", "grep '[a-z]' long"), order)
		got := u.hostSh("app", `git show HEAD:long | grep '[a-z]'
			git status --short`)
		assert.Equal(t, "first\nuser\nmiddle\nlast\n M long\n?? first\n?? last\n?? middle\n", got, order)
		u.requireCleanFsck("app")
	}
}

func TestClonesOfEveryShape(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("origin", `git init -q; git config uploadpack.allowFilter true; mkdir in out
		for n in 1 2 3; do echo $n | tee -a in/file >>out/file; git add .; git commit -qm $n; done; git tag -am tag v1`)
	u.hostSh(".", `git init -q unborn
		echo staged >unborn/staged
		git -C unborn add .
		git clone -q origin detached
		git -C detached checkout -q HEAD~
		git clone -q --depth 1 "file://$PWD/origin" shallow
		git clone -q --filter=blob:none --sparse "file://$PWD/origin" partial
		git -C partial sparse-checkout set in
		git clone -q origin sparse
		git -C sparse sparse-checkout set in
		git clone -q --shared origin borrowing
		git init -q --object-format=sha256 sha256
		git -C sha256 commit -qm 1 --allow-empty
		git clone -q origin main
		git -C main worktree add -q ../worktree
		git init -q outer
		git -C outer submodule -q add ../origin inner
		git -C outer commit -qm outer
		git init -q lfs
		cd lfs
		git lfs install >/dev/null
		git lfs track '*.bin' >/dev/null
		echo large >old.bin
		git add .
		git commit -qm lfs`)
	shapes := []string{"unborn", "detached", "shallow", "partial", "sparse", "borrowing", "sha256", "outer", "lfs"}
	flags := []string{"--image", "debian", "--cpus", "1"}
	for _, shape := range shapes {
		flags = append(flags, "--share", shape+":/"+shape+":clone")
	}
	u.boot(flags...)
	const describe = "git status --short --branch; git log --format=%s --decorate=short || true; git tag; ls -R"
	for _, shape := range shapes {
		assert.Equal(t, u.hostSh(shape, describe), u.sh("cd /"+shape+"; "+describe), shape)
	}
	u.sh(`cd /outer/inner
		echo inner >>in/file
		git commit -qam inner
		echo uncommitted >loose
		cd /lfs
		grep -q large old.bin
		echo larger >new.bin
		for shape in ` + strings.Join(shapes, " ") + `; do
			cd /$shape
			mkdir -p in
			echo agent >in/new
			git add -A
			git commit -qm agent
			echo more >>in/new
		done`)
	u.hostSh("shallow", "git commit -qm user --allow-empty")
	u.hostSh("partial", "git commit -qm user --allow-empty")
	u.must("apply", "--yes", "vm")
	for _, shape := range shapes {
		status := " M in/new\n"
		if shape == "outer" {
			status += " ? inner\n"
		}
		assert.Equal(t, status+"agent\nagent\nmore\n",
			u.hostSh(shape, "git status --short; git show HEAD:in/new; cat in/new"), shape)
		u.requireCleanFsck(shape)
	}
	assert.Equal(t, "inner\nuncommitted\n", u.hostSh("outer/inner", "git log -1 --format=%s; cat loose"))
	got := u.hostSh("lfs", `cat new.bin
		git lfs fsck >/dev/null
		git show HEAD:new.bin | head -c 7`)
	assert.Equal(t, "larger\nversion", got)
	assert.NoDirExists(t, u.path("sparse/out"))

	u.hostSh("outer/inner", "git add .; git commit -qm user; cd ..; git commit -qam user")
	u.hostSh("lfs", "echo largest >third.bin; git add .; git commit -qm user")
	u.must("sync", "vm")
	for _, shape := range shapes {
		assert.Equal(t, u.hostSh(shape, describe), u.sh("cd /"+shape+"; "+describe), shape)
	}
	assert.Equal(t, "largest\n", u.sh("cat /lfs/third.bin"))

	starts := []struct{ dir, top string }{
		{"main/in/empty", "main"},
		{"worktree", "worktree"},
		{"outer/inner", "outer/inner"},
	}
	for _, start := range starts {
		u.run("an agent started in "+start.dir, func(u *user) {
			u.hostSh(start.dir, "true")
			r := u.runShAgent(start.dir,
				"pwd; git rev-parse --show-toplevel; touch made; git add made; git commit -qm made")
			assert.Equal(u, u.path(start.dir)+"\n"+u.path(start.top)+"\n", r.stdout)
			u.must("apply", "--yes", "sh-"+filepath.Base(start.dir))
			assert.Equal(u, "made\nmade\n", u.hostSh(start.dir, "git log -1 --format=%s; git ls-files made"))
		})
	}
	u.run("a repository at the home folder is never cloned, nor one that a .git only points to", func(u *user) {
		u.hostSh(".", "git init -q; mkdir plain download; echo 'gitdir: ../main/.git' >download/.git")
		assert.Contains(u, u.quoll("run", "--share", "plain:clone").stderr, "is not in a git repository")
		assert.Contains(u, u.quoll("run", "--share", "download:clone").stderr, "does not name it back")
		assert.Contains(u, u.quoll("run", "--share", "main/in:clone").stderr,
			"hint: share "+u.path("main")+" as the clone")
		assert.Contains(u, u.runShAgent("plain", "touch made").stderr, "its changes wait for your review")
		assert.NoFileExists(u, u.path("plain/made"))
	})
	u.run("a host that allows no namespaces", func(u *user) {
		u.sh("cd /sparse; echo unshared >>in/new")
		cmd := u.program(filepath.Join(sandbox, "test"), "namespaces-denied", quollPath(), "apply", "--yes", "vm")
		cmd.SysProcAttr = &syscall.SysProcAttr{}
		sealed.AsSelfInUserNamespace(cmd.SysProcAttr, unix.CAP_SYS_RESOURCE)
		u.succeed(cmd)
		assert.Equal(u, "agent\nmore\nunshared\n", u.read("sparse/in/new"))
	})
	u.run("an image with no git", func(u *user) {
		r := u.quoll("run", "--cpus", "1", "--share", "main:clone", "--", "true")
		assert.Equal(u, 125, r.status)
		assert.Contains(u, r.stderr, "the image has no git")
		assert.Contains(u, u.runShAgent("main", "echo busybox >in/file", "--name", "gitless", "--image", "base").stderr,
			"gets this folder in review mode")
		u.must("apply", "--yes", "gitless")
		assert.Equal(u, "busybox\n", u.read("main/in/file"))
	})
}
