package e2e

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// roundTrips is how often the guest has waited for fsd. fsd's own count of writes would have those of undo's log too.
func (u *user) roundTrips() int {
	const script = `import os; print(int(os.getxattr("/work", "trusted.quoll.round-trips")), end="")`
	count, err := strconv.Atoi(u.must("exec", "-u", "root", "vm", "python", "-c", script))
	require.NoError(u, err)
	return count
}

func TestRealToolsInAShare(t *testing.T) {
	u := newUser(t)
	image := u.importRuntimes()
	const files, folders = 1000, 20
	for i := range files {
		u.write(fmt.Sprintf("work/repo/d%d/f%d", i%folders, i), fmt.Sprint(i))
	}
	for _, name := range []string{"index.js", ".vscode/settings.json", ".idea/a.xml"} {
		u.write("package/"+name, "console.log('installed')")
		u.write("work/small/"+name, "from the host")
	}
	u.write("package/package.json", `{"name": "decoy", "version": "1.0.0", "bin": {"decoy": "index.js"}}`)
	u.write("work/app/package.json", "{}")
	u.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n[init]\ndefaultBranch = main\n")
	u.succeed(u.program("sh", "-ec", `tar -czf work/decoy.tgz package
		cd work
		for r in repo small; do (cd $r; git init -q; git add .; git commit -qm first); done`))
	u.boot(append(image, "--share", "work:/work:rw", "-u", "1234", "-e", "HOME=/tmp",
		"-e", "GIT_AUTHOR_NAME=G", "-e", "GIT_COMMITTER_NAME=G", "-e", "EMAIL=g@example.test")...)

	u.run("git's round trips are within budget", func(u *user) {
		cost := func(script string) int {
			before := u.roundTrips()
			u.sh(script)
			return u.roundTrips() - before
		}
		const status = `cd /work/repo
			test -z "$(git -c core.checkStat=minimal --no-optional-locks status --porcelain)"`
		u.succeed(u.program("sh", "-ec", "cd work/repo; find d* | xargs touch -d 2020-01-01; git status"))
		cold, warm, removal := cost(status), cost("sleep 2; "+status), cost("cd /work/repo; rm -r d*")
		u.Logf("%d files: %d requests cold, %d warm, %d to delete", files, cold, warm, removal)
		assert.Less(u, cold, files+20*folders+200)
		assert.Less(u, warm, 10*folders+200)
		assert.Less(u, removal, 3*files)
	})
	u.run("git, as a user and as root", func(u *user) {
		u.sh(`cd /work
			git init -q --bare origin.git
			git clone -q small clone
			cd clone
			test -z "$(git status --porcelain)"
			git remote set-url origin ../origin.git
			git switch -qc topic
			echo a >a
			git add a
			git commit -qm a
			git push -qu origin topic
			git switch -q main
			echo b >b
			git add b
			git commit -qm b
			git switch -q topic
			git rebase -q main
			echo c >>a
			git stash -q
			git stash pop -q
			git commit -qam c
			git gc -q
			git fsck --strict
			test "$(git config core.symlinks)" = ""`)
		u.must("exec", "-u", "root", "-w", "/work/clone", "vm", "git", "status")
		got := u.succeed(u.program("sh", "-ec", `cd work/clone
			git fsck --strict --no-dangling
			git log --format=%s`))
		assert.Equal(u, "c\na\nb\nfirst\n", got)
		assert.NoDirExists(u, u.path("work/clone/.vscode"))
	})
	u.run("npm installs a package that has an editor's settings", func(u *user) {
		got := u.sh(`cd /work/app
			npm install --silent --offline --no-audit ../decoy.tgz
			node node_modules/.bin/decoy
			ls node_modules/decoy/.vscode`)
		assert.Equal(u, "installed\nsettings.json\n", got)
		assert.Equal(u, u.read("package/index.js"), u.read("work/app/node_modules/decoy/index.js"))
		assert.NoDirExists(u, u.path("work/app/node_modules/decoy/.vscode"))
		got = u.sh(`cd /work
			mv app moved
			ls moved/node_modules/decoy/.vscode
			rm -r moved`)
		assert.Equal(u, "settings.json\n", got)
	})
	u.run("two processes share an SQLite database in WAL mode", func(u *user) {
		u.write("work/insert.py", `import sqlite3, sys
db = sqlite3.connect("/work/db", timeout=120, isolation_level=None)
db.executescript("pragma journal_mode=wal; pragma synchronous=normal; create table if not exists t (n)")
for n in range(int(sys.argv[1])): db.execute("insert into t values (?)", (n,))
db.close()`)
		u.sh("cd /work; python insert.py 0; python insert.py 1000 & python insert.py 1000; wait $!")
		rows := u.succeed(u.program("sqlite3", "work/db",
			"select count(*) from t; pragma integrity_check; pragma journal_mode"))
		assert.Equal(u, "2000\nok\nwal\n", rows)
	})
}
