package e2e

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fingerprint is a script that describes the tree in the working folder.
const fingerprint = `find . ! -type d | sort | while read f; do stat -c '%n %a %s' $f; readlink $f || md5sum <$f; done; find . -type d | sort`

func (u *user) fingerprint(folder string) string {
	return u.succeed(u.program("sh", "-ec", "cd "+folder+"; "+fingerprint))
}

func TestAShareBehavesLikeALocalFolder(t *testing.T) {
	u := newUser(t)
	for _, share := range []string{"work", "review"} {
		for _, name := range []string{"a/a/a", "a/a/b", "a/b", "a/c/d", "b/a", "b/b/c", "c"} {
			u.write(share+"/model/"+name, strings.Repeat(name, 1000))
		}
	}
	u.bootWithProbe("--share", "work:/work:rw", "--share", "review:/review:review")

	for _, share := range []string{"work", "review"} {
		u.run("random operations in "+share, func(u *user) {
			before := u.fingerprint(share + "/model")
			u.sh(fmt.Sprintf("rm -rf /local; cp -a /%s/model /local; for seed in 1 2 3; do probe model /%[1]s/model /local $seed 700; done", share))
			want := u.sh("cd /local; " + fingerprint)
			assert.Equal(u, want, u.sh("cd /"+share+"/model; "+fingerprint))
			if share == "review" {
				assert.Equal(u, before, u.fingerprint("review/model"))
				u.must("apply", "--yes", "vm")
			}
			assert.Equal(u, want, u.fingerprint(share+"/model"))
		})
	}
	u.run("go-fuse's POSIX suite", func(u *user) {
		said := u.try("mkdir /work/posix; probe posix /work/posix").stdout
		var others []string
		results := regexp.MustCompile(`(?m)^--- (\w+): (\w+)`).FindAllStringSubmatch(said, -1)
		for _, result := range results {
			if result[1] != "PASS" {
				others = append(others, result[2])
			}
		}
		assert.Len(u, results, 32)
		// docs/files.md has the reasons.
		assert.Equal(u, []string{"Fallocate", "FallocateKeepSize", "FcntlFlockLocksFile", "SetattrSymlink", "Tmpfile", "XAttr", "XAttrLarge"}, others, said)
	})
	u.run("a file that has lost its name", func(u *user) {
		assert.Equal(u, "mapped -rw------- 6\n", u.sh("probe unlinked /work/reused"))
		assert.Equal(u, "new", u.read("work/reused"))
	})
	u.run("locks hold until their holder dies", func(u *user) {
		holder := u.command("exec", "vm", "probe", "lock", "/work/locked", "hold")
		u.background(holder)
		assert.Equal(u, "resource temporarily unavailable resource temporarily unavailable\n", u.sh("echo 3 >/proc/sys/vm/drop_caches; probe lock /work/locked"))
		u.kill(holder.Process.Pid, syscall.SIGTERM)
		statusOf(holder)
		assert.Equal(u, "<nil> <nil>\n", u.sh("probe lock /work/locked"))
	})
	u.run("32 workers write, link, rename and run", func(u *user) {
		u.sh("mkdir /work/churn; probe churn /work/churn")
		assert.Equal(u, u.fingerprint("work/churn"), u.sh("cd /work/churn; "+fingerprint))
		const inodes = "stat -c %i.%h 7 7.other | uniq -c"
		assert.Regexp(u, `^ *2 \d+\.2\n$`, u.sh("cd /work/churn; "+inodes))
		assert.Regexp(u, `^ *2 \d+\.2\n$`, u.succeed(u.program("sh", "-c", "cd work/churn; "+inodes)))
	})
	u.run("links of every kind are unpacked", func(u *user) {
		u.sh("mkdir /links; cd /links; ln -s ../x relative; ln -s /etc/passwd absolute; ln -s nothing dangling; tar -c -C / links | tar -x -C /work")
		assert.Equal(u, u.sh("cd /links; "+fingerprint), u.fingerprint("work/links"))
	})
}

// requests is how many answers fsd has written.
func (u *user) requests(fsd int) int {
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", fsd))
	require.NoError(u, err)
	count, _ := strconv.Atoi(regexp.MustCompile(`syscw: (\d+)`).FindStringSubmatch(string(counts))[1])
	return count
}

func TestTheHostsChanges(t *testing.T) {
	u := newUser(t)
	for _, name := range []string{"work/edited", "work/saved", "work/folder/file", "work/.env", "read/edited", "review/edited", "review/mine"} {
		u.write(name, "first")
	}
	u.bootWithProbe("--share", "work:/work:rw", "--share", "read:/read", "--share", "review:/review:review", "--hide", ".env")
	rename := func(from, to string) func() {
		return func() { require.NoError(u, os.Rename(u.path(from), u.path(to))) }
	}

	u.run("wake watchers, with no echo", func(u *user) {
		u.sh("cat /work/edited /work/saved")
		cmd := u.command("exec", "vm", "probe", "watch", "/work", "/work/saved", "/read", "/review")
		events := bufio.NewReader(u.background(cmd))
		defer func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() }()
		var all string
		for _, step := range []struct {
			change func()
			events []string
		}{
			{func() { u.write("work/.env", "second"); u.write("work/edited", "second") }, []string{"modify edited", "close edited"}},
			{func() { u.write("work/new", "") }, []string{"create new"}},
			{rename("work/new", "work/renamed"), []string{"delete new", "create renamed"}},
			{func() { _ = os.Remove(u.path("work/renamed")) }, []string{"delete renamed"}},
			{func() { u.write("draft", "second"); rename("draft", "work/saved")() }, []string{"gone ", "create saved"}},
			{rename("work/folder", "work/moved"), []string{"delete folder", "create moved"}},
			{func() { u.write("read/edited", "second") }, []string{"modify edited"}},
			{func() { u.write("review/new", "second") }, []string{"create new"}},
		} {
			step.change()
			for _, event := range step.events {
				all += u.expect(events, event+"\n")
			}
		}
		before, err := os.Stat(u.path("work/edited"))
		require.NoError(u, err)
		assert.Equal(u, "secondsecondfirstsecondsecond", u.sh("sleep 1; cat /work/edited /work/saved /work/moved/file /read/edited /review/new; echo >/work/own; sleep 1; mkdir /work/end"))
		last := u.expect(events, "create end\n")
		assert.Equal(u, "create own\nmodify own\nclose own\ncreate end\n", last[strings.Index(last, "create own"):])
		assert.Less(u, strings.Count(all+last, "\n"), 50)
		assert.NotContains(u, all+last, ".env")
		after, err := os.Stat(u.path("work/edited"))
		require.NoError(u, err)
		assert.Equal(u, before.ModTime(), after.ModTime())
	})
	u.run("show in what the guest has cached, even with the old size and time", func(u *user) {
		for _, share := range []string{"work", "review"} {
			for i, text := range []string{"a longer text", "short", "equal", "other"} {
				name := share + "/edited"
				if i == 3 {
					name = "draft"
				}
				u.write(name, text)
				require.NoError(u, os.Chtimes(u.path(name), time.Unix(1, 0), time.Unix(1, 0)))
				rename(name, share+"/edited")()
				u.eventually("the guest reads "+text, func() bool { return u.sh("cat /"+share+"/edited") == text })
			}
		}
	})
	u.run("show after too many to report", func(u *user) {
		u.sh("cat /work/edited /work/saved; ls /work/moved")
		fsd := u.inspect().Processes["fsd"]
		u.kill(fsd, syscall.SIGSTOP)
		for i := range 20_000 {
			require.NoError(u, os.Chmod(u.path([]string{"work/own", "work/end"}[i%2]), 0o755))
		}
		u.write("work/edited", "missed")
		rename("work/saved", "work/moved/saved")()
		u.kill(fsd, syscall.SIGCONT)
		u.eventually("the guest catches up", func() bool {
			return u.try("cat /work/edited /work/moved/saved; test -e /work/saved || echo").stdout == "missedsecond\n"
		})
	})
	u.run("and the guest's open files and folders outlast fsd", func(u *user) {
		u.write("work/moved/other", "first")
		cmd := u.command("exec", "vm", "sh", "-c", `cd /work/moved; exec 3>kept 4>lost 5>/review/mine; rm lost; cat other >&3; echo ready; read
			cat other >&3; echo mine >&5; /bin/echo more >&4 || echo reported; ls; /bin/pwd`)
		stdin, _ := cmd.StdinPipe()
		stdout := u.background(cmd)
		u.crash("fsd")
		u.write("work/moved/other", "second")
		u.eventually("a new fsd's word", func() bool { return u.try("cat /work/moved/other").stdout == "second" })
		fmt.Fprintln(stdin)
		assert.Equal(u, "reported\nfile\nkept\nother\nsaved\n/work/moved\n", u.expect(stdout, "/work/moved\n"))
		assert.Zero(u, statusOf(cmd))
		assert.Equal(u, "firstsecond", u.read("work/moved/kept"))
		u.must("policy", "verify", "vm")
	})
	u.run("and no write that succeeded is lost with it", func(u *user) {
		cmd := u.command("exec", "vm", "sh", "-ec", "exec 3>/work/log; echo ready; i=0; until [ -e /work/stop ]; do i=$((i+1)); echo $i >&3; done; seq $i >/work/want")
		u.background(cmd)
		for range 5 {
			size := len(u.read("work/log"))
			u.eventually("more is written", func() bool { return len(u.read("work/log")) > size })
			u.crash("fsd")
		}
		u.write("work/stop", "")
		require.Zero(u, statusOf(cmd))
		assert.Equal(u, u.read("work/want"), u.read("work/log"))
	})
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
	u.write("work/own/package.json", "{}")
	u.write("work/own/node_modules/the-hosts", "")
	u.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n[init]\ndefaultBranch = main\n")
	u.succeed(u.program("sh", "-ec", `tar -czf work/decoy.tgz package; cd work; for r in repo small; do (cd $r; git init -q; git add .; git commit -qm first); done`))
	u.boot(append(image, "--share", "work:/work:rw", "--private", "own/node_modules", "-u", "1234", "-e", "HOME=/tmp",
		"-e", "GIT_AUTHOR_NAME=G", "-e", "GIT_COMMITTER_NAME=G", "-e", "EMAIL=g@example.test")...)
	fsd := u.inspect().Processes["fsd"]

	u.run("git's round trips are within budget", func(u *user) {
		cost := func(script string) int { before := u.requests(fsd); u.sh(script); return u.requests(fsd) - before }
		const status = "cd /work/repo; test -z \"$(git -c core.checkStat=minimal --no-optional-locks status --porcelain)\""
		u.succeed(u.program("sh", "-ec", "cd work/repo; find d* | xargs touch -d 2020-01-01; git status"))
		cold, warm, removal := cost(status), cost("sleep 2; "+status), cost("cd /work/repo; rm -r d*")
		u.Logf("%d files: %d requests cold, %d warm, %d to delete", files, cold, warm, removal)
		assert.Less(u, cold, files+20*folders+200)
		assert.Less(u, warm, 10*folders+200)
		assert.Less(u, removal, 3*files)
	})
	u.run("git, as a user and as root", func(u *user) {
		u.sh(`cd /work; git init -q --bare origin.git; git clone -q small clone; cd clone; test -z "$(git status --porcelain)"
			git remote set-url origin ../origin.git; git switch -qc topic; echo a >a; git add a; git commit -qm a; git push -qu origin topic
			git switch -q main; echo b >b; git add b; git commit -qm b; git switch -q topic; git rebase -q main
			echo c >>a; git stash -q; git stash pop -q; git commit -qam c; git gc -q; git fsck --strict; test "$(git config core.symlinks)" = ""`)
		u.must("exec", "-u", "root", "-w", "/work/clone", "vm", "git", "status")
		assert.Equal(u, "c\na\nb\nfirst\n", u.succeed(u.program("sh", "-ec", "cd work/clone; git fsck --strict; git log --format=%s")))
		assert.NoDirExists(u, u.path("work/clone/.vscode"))
	})
	u.run("npm installs a package that has an editor's settings", func(u *user) {
		for _, project := range []string{"app", "own"} {
			assert.Equal(u, "installed\nsettings.json\n", u.sh("cd /work/"+project+"; npm install --silent --offline --no-audit ../decoy.tgz; node node_modules/.bin/decoy; ls node_modules/decoy/.vscode"))
		}
		assert.Equal(u, u.read("package/index.js"), u.read("work/app/node_modules/decoy/index.js"))
		assert.NoDirExists(u, u.path("work/app/node_modules/decoy/.vscode"))
		assert.Equal(u, "./the-hosts", strings.Fields(u.fingerprint("work/own/node_modules"))[0])
		assert.NoDirExists(u, u.path("work/own/node_modules/decoy"))
		assert.Equal(u, "settings.json\n", u.sh("cd /work; test ! -e own/node_modules/the-hosts; mv app moved; ls moved/node_modules/decoy/.vscode; rm -r moved"))
	})
	u.run("two processes share an SQLite database in WAL mode", func(u *user) {
		u.write("work/insert.py", `import sqlite3, sys
db = sqlite3.connect("/work/db", timeout=120, isolation_level=None)
db.executescript("pragma journal_mode=wal; pragma synchronous=normal; create table if not exists t (n)")
for n in range(int(sys.argv[1])): db.execute("insert into t values (?)", (n,))
db.close()`)
		u.sh("cd /work; python insert.py 0; python insert.py 1000 & python insert.py 1000; wait $!")
		assert.Equal(u, "2000\nok\nwal\n", u.succeed(u.program("sqlite3", "work/db", "select count(*) from t; pragma integrity_check; pragma journal_mode")))
	})
}
