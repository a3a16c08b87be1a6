package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func flockOnHost(file *os.File, how int) error { return unix.Flock(int(file.Fd()), how|unix.LOCK_NB) }

func lockOnHost(file *os.File, kind int16, start, length int64) error {
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: start, Len: length})
}

// awaitWaiter returns once a process in the VM is waiting for a lock.
func (u *user) awaitWaiter(vm string) {
	script := `until grep -qsE 'fuse_setlk|fuse_file_f?lock' /proc/[0-9]*/task/*/stack; do sleep 0.05; done`
	u.must("exec", "-n", vm, "sh", "-c", script)
}

func TestLocksHoldBetweenGuestsAndTheHost(t *testing.T) {
	u := newUser(t)
	u.write("read/file", "")
	u.bootTwo("--private", "private", "--share", "read:/read")

	u.run("flock", func(u *user) {
		host, p, q := u.openOnHost("work/f", os.O_RDWR), u.guestProcess("vm"), u.guestProcess("other")
		p.do("open f r")
		q.do("open f w")
		require.NoError(u, flockOnHost(host, unix.LOCK_EX))
		require.Equal(u, "EAGAIN", p.call("flock f shared"))
		require.NoError(u, flockOnHost(host, unix.LOCK_SH))
		p.do("flock f shared", "open f#2 r", "flock f#2 shared", "close f")
		assert.Equal(u, "EAGAIN", q.call("flock f exclusive"))
		require.NoError(u, flockOnHost(host, unix.LOCK_UN))
		assert.ErrorIs(u, flockOnHost(host, unix.LOCK_EX), unix.EAGAIN)
		p.do("flock f#2 exclusive")
		assert.Equal(u, "EAGAIN", q.call("flock f shared"))
		q.begin("flock-wait f exclusive")
		u.awaitWaiter("other")
		p.do("close f#2")
		assert.Equal(u, "ok", q.result())
		assert.ErrorIs(u, flockOnHost(host, unix.LOCK_SH), unix.EAGAIN)
	})
	for _, kind := range []string{"posix", "ofd"} {
		u.run(kind+" ranges", func(u *user) {
			host, p, q := u.openOnHost("work/"+kind, os.O_RDWR), u.guestProcess("vm"), u.guestProcess("vm")
			on := func(format string) string { return strings.ReplaceAll(format, "%", kind) }
			require.NoError(u, lockOnHost(host, unix.F_WRLCK, 100, 10))
			q.do(on("open % r"), on("% % shared 20 10"))
			p.do(on("open % rw"), on("% % exclusive 0 10"), on("% % shared 25 10"))
			require.Equal(u, "EAGAIN", p.call(on("% % shared 105 0")))
			assert.Equal(u, "held 100 10", p.call(on("test % shared 50 0")))
			assert.Equal(u, "EAGAIN", q.call(on("% % shared 9 1")))
			assert.ErrorIs(u, lockOnHost(host, unix.F_RDLCK, 9, 1), unix.EAGAIN)
			p.do(on("% % none 5 100"))
			assert.NoError(u, lockOnHost(host, unix.F_WRLCK, 5, 15))
			assert.NoError(u, lockOnHost(host, unix.F_WRLCK, 30, 5))
			assert.ErrorIs(u, lockOnHost(host, unix.F_WRLCK, 29, 1), unix.EAGAIN, "the other process still has it")
			p.begin(on("%-wait % exclusive 100 1"))
			u.awaitWaiter("vm")
			require.NoError(u, lockOnHost(host, unix.F_UNLCK, 0, 0))
			assert.Equal(u, "ok", p.result())
			p.end()
			q.end()
			u.eventually("they end with their processes", func() bool {
				return lockOnHost(host, unix.F_WRLCK, 0, 0) == nil
			})
		})
	}
	for _, file := range []string{"own", "private"} {
		u.run("POSIX's rules hold in the guest, for a file named "+file, func(u *user) {
			p, q := u.guestProcess("vm"), u.guestProcess("vm")
			on := func(format string) string { return strings.ReplaceAll(format, "%", file) }
			p.do(on("open % rw"), on("open %#2 rw"), on("posix % exclusive 0 1"), on("posix %#2 exclusive 0 1"))
			q.do(on("open % rw"), on("posix % exclusive 1 1"))
			q.begin(on("posix-wait % exclusive 0 1"))
			u.sh("sleep 0.5")
			p.begin(on("posix-wait % exclusive 1 1"))
			// Whichever waits second is refused, and ends the other's wait with any close.
			results := make(chan string, 2)
			for _, waiter := range []*guestProcess{p, q} {
				go func() {
					result, _ := waiter.results.ReadString('\n')
					if result == "EDEADLK\n" {
						fmt.Fprintln(waiter.input, on("open %#3 r\nclose %#3"))
					}
					results <- result
				}()
			}
			assert.ElementsMatch(u, []string{"EDEADLK\n", "ok\n"}, []string{<-results, <-results})
		})
	}
	u.run("a signal ends a wait", func(u *user) {
		host, p := u.openOnHost("work/waited", os.O_RDWR), u.guestProcess("vm")
		require.NoError(u, flockOnHost(host, unix.LOCK_EX))
		p.do("open waited r")
		require.Equal(u, "EAGAIN", p.call("flock waited shared"))
		p.begin("flock-wait waited exclusive")
		u.awaitWaiter("vm")
		p.end()
		assert.Equal(u, 128+int(syscall.SIGTERM), p.cmd.ProcessState.ExitCode())
	})
	u.run("what the last holder wrote is there for the next", func(u *user) {
		u.write("work/data", "first")
		u.write("work/guarded", "first")
		host, data, p := u.openOnHost("work/guarded", os.O_RDWR), u.mapOnHost("work/guarded"), u.guestProcess("vm")
		p.do("open guarded rw", "open data rw", "map data", "map guarded")
		for i := range 5 {
			name, text := fmt.Sprint("new", i), fmt.Sprint("host", i)
			assert.Equal(u, "ENOENT", p.call("cat "+name))
			p.call("pread guarded")
			require.NoError(u, flockOnHost(host, unix.LOCK_EX))
			copy(data, text)
			u.write("work/"+name, text)
			require.NoError(u, flockOnHost(host, unix.LOCK_UN))
			p.do("flock guarded exclusive")
			assert.Equal(u, text+text, p.call("pread guarded")+p.call("cat "+name))
			text = fmt.Sprint("mine", i)
			p.do("store guarded "+text, "store data "+text, "flock guarded none")
			assert.Equal(u, text+text, u.read("work/guarded")+u.read("work/data"))
		}
	})
	u.run("a guest that cannot write holds nobody up", func(u *user) {
		u.guestProcess("vm").do("open /read/file r", "flock /read/file exclusive")
		assert.NoError(u, flockOnHost(u.openOnHost("read/file", os.O_RDWR), unix.LOCK_EX))
	})
	u.run("whoever loses one with fsd can change nothing until it lets go", func(u *user) {
		u.write("work/counter", "1")
		p := u.guestProcess("vm")
		p.do("open lost rw", "flock lost exclusive", "open counter w")
		shell := u.command("exec", "vm", "sh", "-c", `cd /work
			exec 9>also-lost
			echo 'flock &9 exclusive' | /kit/probe calls . >/dev/null
			echo ready
			read
			sh -c 'mv counter moved || rm counter || mkdir made' 9>&-
			exit $?`)
		start, _ := shell.StdinPipe()
		u.background(shell)
		u.crash("fsd")
		require.NoError(u, flockOnHost(u.openOnHost("work/lost", os.O_RDWR), unix.LOCK_EX))
		u.eventually("others can write", func() bool { return u.try("echo >/work/innocent").status == 0 })
		assert.Equal(u, "EIO", p.call("write counter 2 1"))
		assert.Equal(u, "EIO", p.call("write lost 2 1"))
		fmt.Fprintln(start)
		assert.NotZero(u, statusOf(shell))
		assert.Equal(u, "1", u.read("work/counter"))
		p.do("flock lost none", "write counter 3 1")
		assert.Equal(u, "EAGAIN", p.call("flock lost shared"))
	})
	u.run("they end with the VM", func(u *user) {
		host := u.openOnHost("work/last", os.O_RDWR)
		u.guestProcess("other").do("open last rw", "flock last exclusive", "posix last exclusive 0 0")
		require.ErrorIs(u, flockOnHost(host, unix.LOCK_EX), unix.EAGAIN)
		u.kill(decode[vmStatus](u, u.must("inspect", "--json", "other")).Processes["hypervisor"], syscall.SIGKILL)
		u.eventually("the host gets both", func() bool {
			return flockOnHost(host, unix.LOCK_EX) == nil && lockOnHost(host, unix.F_WRLCK, 0, 0) == nil
		})
	})
}

// copySQLiteToKit puts the host's sqlite3 and its libraries in kit, and returns how a guest runs it.
func (u *user) copySQLiteToKit() []string {
	program, err := exec.LookPath("sqlite3")
	require.NoError(u, err)
	libraries := regexp.MustCompile(`/\S+`).FindAllString(u.succeed(u.program("ldd", program)), -1)
	u.write("kit/.keep", "")
	u.succeed(u.program("cp", append(libraries, program, "kit")...))
	loaders, _ := filepath.Glob(u.path("kit/ld-*"))
	require.Len(u, loaders, 1)
	return []string{"/kit/" + filepath.Base(loaders[0]), "--library-path", "/kit", "/kit/sqlite3"}
}

// sqlSession is a running sqlite3.
type sqlSession struct {
	*user
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
}

func (u *user) sqlSession(cmd *exec.Cmd) *sqlSession {
	s := &sqlSession{user: u, cmd: cmd}
	s.input, _ = cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	s.output = bufio.NewReader(output)
	require.NoError(u, cmd.Start())
	return s
}

// ask returns what the statements print. A failure prints nothing.
func (s *sqlSession) ask(statements string) string {
	fmt.Fprintln(s.input, statements+";\n.print done")
	return strings.TrimSuffix(s.expect(s.output, "done\n"), "done\n")
}

func (s *sqlSession) end() {
	require.NoError(s, s.input.Close())
	statusOf(s.cmd)
}

func TestSQLiteOnBothSidesLosesNoRow(t *testing.T) {
	u := newUser(t)
	inGuest := u.copySQLiteToKit()
	u.bootTwo()
	open := func(u *user, side, file string) *sqlSession {
		if side == "host" {
			return u.sqlSession(u.program("sqlite3", "work/"+file))
		}
		return u.sqlSession(u.command(append(append([]string{"exec", side}, inGuest...), "/work/"+file)...))
	}
	check := func(u *user, file string) string {
		return u.succeed(u.program("sqlite3", "work/"+file,
			"pragma integrity_check; select side, count(*) from t group by side"))
	}
	insert := func(side string) string {
		return fmt.Sprintf("insert into t values ('%s', randomblob(500)) returning 'in'", side)
	}
	// race has each side commit 40 rows, all at once.
	race := func(u *user, file string, sides ...string) {
		var sessions []*sqlSession
		for _, side := range sides {
			sessions = append(sessions, open(u, side, file))
			sessions[len(sessions)-1].ask(".timeout 120000\n")
		}
		for range 10 {
			for i, s := range sessions {
				fmt.Fprint(s.input, strings.Repeat(insert(sides[i])+";\n", 4))
			}
			for _, s := range sessions {
				assert.Equal(u, strings.Repeat("in\n", 4), s.ask(""))
			}
		}
		for _, s := range sessions {
			s.end()
		}
	}

	u.run("with a rollback journal, two VMs and the host take turns", func(u *user) {
		u.succeed(u.program("sqlite3", "work/db", "create table t(side, filler)"))
		race(u, "db", "vm", "other", "host")
		assert.Equal(u, "ok\nhost|40\nother|40\nvm|40\n", check(u, "db"))
	})
	u.run("with a write-ahead log, one guest's processes do", func(u *user) {
		u.succeed(u.program("sqlite3", "work/alone", "pragma journal_mode = wal; create table t(side, filler)"))
		race(u, "alone", "vm", "vm")
		assert.Equal(u, "ok\nvm|80\n", check(u, "alone"))
	})
	u.run("and whichever side comes second gets an error, until the first has gone", func(u *user) {
		// SQLite tries for ten seconds, so the cases run side by side.
		pairs := [][2]string{{"host", "vm"}, {"vm", "host"}, {"other", "vm"}}
		var firsts, seconds []*sqlSession
		for i, pair := range pairs {
			u.succeed(u.program("sqlite3", fmt.Sprint("work/wal", i),
				"pragma journal_mode = wal; create table t(side, filler)"))
			firsts = append(firsts, open(u, pair[0], fmt.Sprint("wal", i)))
			seconds = append(seconds, open(u, pair[1], fmt.Sprint("wal", i)))
			assert.Equal(u, "in\n", firsts[i].ask(insert("first")))
			fmt.Fprintln(seconds[i].input, insert("second")+";")
		}
		for i, pair := range pairs {
			assert.Empty(u, seconds[i].ask(""), pair)
			assert.Equal(u, "in\n", firsts[i].ask(insert("first")), pair)
			firsts[i].end()
			assert.Equal(u, "in\n", seconds[i].ask(insert("second")), pair)
			seconds[i].end()
			assert.Equal(u, "ok\nfirst|2\nsecond|1\n", check(u, fmt.Sprint("wal", i)), pair)
		}
	})
}
