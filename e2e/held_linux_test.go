package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const heldProject = `git init -q ../library
	git -C ../library commit -q --allow-empty -m library
	mv ../library .
	mkdir app
	cd app
	git init -q
	mkdir .vscode
	echo main | tee .vscode/settings.json >source
	git add .
	git commit -qm main
	git switch -qc topic
	echo topic | tee .vscode/settings.json >source
	git commit -qam topic
	git switch -q main`

func TestOrdinaryToolsWorkOnProtectedFiles(t *testing.T) {
	u := newUser(t)
	flags := u.withGit()
	u.hostSh("work", heldProject)
	u.boot(append(flags, "--share", "work:/work:rw", "-w", "/work/app")...)
	const protected = "cat .git/config .vscode/*; find .git/hooks .vscode | sort"
	before := u.hostSh("work/app", protected)
	clean := `; test -z "$(git status --porcelain)"`

	u.run("switching branches there and back", func(u *user) {
		r := u.try("git switch -q topic && cat .vscode/settings.json" + clean)
		assert.Equal(u, "topic\n", r.stdout)
		assert.Zero(u, r.status, r.stderr)
		assert.Contains(u, r.stderr, "held the changes to app/.vscode/settings.json")
		assert.Contains(u, r.stderr, "`git commit -a` would take them back")
		assert.Equal(u, "topic\nmain\n", u.read("work/app/source")+u.read("work/app/.vscode/settings.json"))

		r = u.try("git switch -q main && cat .vscode/settings.json" + clean)
		assert.Equal(u, result{stdout: "main\n"}, r)
		assert.Empty(u, u.must("diff", "vm"))
		u.write("work/app/.vscode/settings.json", "the host's")
		assert.Equal(u, "the host's", u.sh("cat .vscode/settings.json; git checkout -q ."))
		u.must("discard", "vm", "--yes")
		u.write("work/app/.vscode/settings.json", "main\n")
	})
	for _, task := range []struct{ name, script string }{
		{"a worktree", "git worktree add -q ../tree topic; cd ../tree; git commit -q --allow-empty -m more" + clean},
		{"a submodule", `git -c protocol.file.allow=always submodule add -q /work/library library
			git commit -qm library
			git submodule deinit -q library
			git -c protocol.file.allow=always submodule update -q --init` + clean},
		{"what git lfs install writes", `git config filter.lfs.process 'git-lfs filter-process'
			printf '#!/bin/sh\necho hook >/tmp/ran\n' >.git/hooks/post-commit
			chmod +x .git/hooks/post-commit
			git commit -q --allow-empty -m hooked
			rm /tmp/ran`},
		{"what husky writes", `git config core.hooksPath .husky/_
			mkdir -p .husky/_
			printf '#!/bin/sh\necho hook >/tmp/ran\n' >.husky/_/pre-commit
			chmod +x .husky/_/pre-commit
			git commit -q --allow-empty -m husky
			rm /tmp/ran`},
		{"cp -a", "cp -a . ../copy; diff -r . ../copy; git -C ../copy fsck; mv ../copy ../moved; rm -r ../moved"},
		{"tar x", "mkdir ../unpacked; tar -c . | tar -x -C ../unpacked; diff -r . ../unpacked"},
	} {
		u.run(task.name, func(u *user) {
			u.sh(task.script)
			assert.NoFileExists(u, u.path("work/unpacked/.git/hooks/post-commit"))
			assert.NoFileExists(u, u.path("work/app/.husky/_/pre-commit"))
			assert.NotContains(u, u.hostSh("work/app", protected), "lfs")
			assert.NotContains(u, u.hostSh("work/app", protected), "post-commit")
			u.requireCleanFsck("work/app")
		})
	}
	u.run("held files outlast the VM, and come only when asked for", func(u *user) {
		u.must("rm", "-f", "vm")
		assert.Equal(u, 1, u.quoll("apply", "--yes", "vm").status)
		assert.Contains(u, u.must("diff", "vm"), "+echo hook")
		u.must("apply", "--yes", "vm", u.path("work/app/.git/hooks/post-commit"))
		assert.NotEqual(u, before, u.hostSh("work/app", protected))
		assert.FileExists(u, u.path("work/app/.git/hooks/post-commit"))
		u.must("run", "--name", "vm", "--", "true") // They do not keep the name from being used.
	})
}

func TestWhatTheHostCannotHoldStaysInTheGuest(t *testing.T) {
	u := newUser(t)
	u.write("work/file", "")
	u.write("review/file", "")
	u.bootWithProbe("--share", "work:/work:rw", "--share", "review:/review:review")
	for _, share := range []string{"/work", "/review"} {
		u.sh("cd " + share + `
			mkdir -m 700 data
			chown 70:70 data
			mkfifo pipe
			mknod null c 1 3
			cp /bin/busybox setuid
			chmod 4755 setuid
			ln -s file link
			touch -h -d '2001-02-03 04:05:06' link`)
		u.must("exec", "-u", "70:70", "vm", "sh", "-ec", "echo kept >"+share+"/data/base")
		assert.NotZero(t, u.quoll("exec", "-u", "71", "vm", "ls", share+"/data").status)
	}
	u.must("stop", "vm")
	u.must("start", "vm")
	for _, share := range []string{"/work", "/review"} {
		assert.Equal(t, "drwx------ 70\n-rw-r--r-- 70\nprw-r--r-- 0\ncrw-r--r-- 0\n-rwsr-xr-x 0\n981173106\nthrough\n",
			u.sh("cd "+share+"; stat -c '%A %u' data data/base pipe null setuid; stat -c %Y link; "+
				"echo through >pipe & cat "+share+"/pipe"))
	}
	assert.Equal(t, "kept\n", u.read("work/data/base"))
	assert.Empty(t, u.hostSh("work", `find . -perm /6000 -o ! -user $(id -u) -o ! -type f ! -type d ! -type l`))
}

func TestASingleFile(t *testing.T) {
	u := newUser(t)
	u.write("etc/tool.ini", "first")
	u.write("etc/beside", "")
	u.write("log", "")
	u.write("project/.envrc", "")
	u.write("project/file", "")
	u.boot("--share", "etc/tool.ini:/opt/tool/tool.ini", "--share", "log:/var/app.log:rw",
		"--share", "project:/project")

	assert.Equal(t, "tool.ini\nfirst", u.sh("ls /opt/tool; cat /opt/tool/tool.ini"))
	assert.Contains(t, u.try("echo x >/opt/tool/tool.ini").stderr, "Read-only")
	u.write("etc/new", "as an editor saves it")
	require.NoError(t, os.Rename(u.path("etc/new"), u.path("etc/tool.ini")))
	assert.Equal(t, "as an editor saves it", u.sh("cat /opt/tool/tool.ini"))

	u.sh("seq 50000 >/var/app.log; echo end >>/var/app.log")
	assert.Equal(t, u.hostSh(".", "seq 50000; echo end"), u.read("log"))
	assert.Equal(t, u.read("log"), u.sh("cat /var/app.log"))
	u.must("policy", "verify", "vm")

	u.refused("add --unprotect", "run", "--share", "project/.envrc:/envrc:rw", "--", "true")
	u.refused("only as ro or rw", "run", "--share", "log:/log:review", "--", "true")
	u.must("run", "--share", "project/.envrc:/envrc:rw", "--unprotect", ".envrc", "--", "sh", "-c", "echo x >/envrc")
	assert.Equal(t, "x\n", u.read("project/.envrc"))
}

func TestPrivateFoldersAreMountsThatCanBeRemoved(t *testing.T) {
	u := newUser(t)
	u.write("work/package.json", "")
	u.write("work/node_modules/the-hosts", "")
	before := u.fingerprint("work")
	u.boot("--share", "work:/work:rw", "--private", "node_modules", "-w", "/work")
	const install = "mkdir -p node_modules/a; echo 1 >node_modules/a/f; ls node_modules/a >/dev/null; "
	const isOnDisk = "test $(stat -f -c %t node_modules/a) != $(stat -f -c %t .)"
	for _, removal := range []string{
		"rm -rf node_modules",
		"rm -r node_modules/a; rmdir node_modules",
		"mkdir sub; cp -a node_modules sub; ls sub/node_modules/a; mv sub other; rm -r other node_modules",
	} {
		u.sh(install + isOnDisk)
		u.sh(removal + "; test ! -e node_modules")
	}
	u.sh(install)
	u.must("stop", "vm")
	u.must("start", "vm")
	assert.Equal(t, "1\n", u.sh("cat node_modules/a/f; "+isOnDisk))
	assert.Equal(t, before, u.fingerprint("work"))
}
