package e2e

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheHostsChanges(t *testing.T) {
	u := newUser(t)
	names := []string{
		"work/edited", "work/saved", "work/folder/file", "work/.env", "read/edited", "review/edited", "review/mine",
	}
	for _, name := range names {
		u.write(name, "first")
	}
	u.bootWithProbe("--share", "work:/work:rw", "--share", "read:/read", "--share", "review:/review:review",
		"--hide", ".env")
	rename := func(from, to string) func() {
		return func() { require.NoError(u, os.Rename(u.path(from), u.path(to))) }
	}

	u.run("wake watchers, with no echo", func(u *user) {
		u.sh("cat /work/edited /work/saved")
		cmd := u.command("exec", "vm", "probe", "watch", "/work", "/work/saved", "/read", "/review")
		events := bufio.NewReader(u.background(cmd))
		defer func() {
			_ = cmd.Process.Signal(syscall.SIGTERM) // It may have ended.
			statusOf(cmd)
		}()
		var all string
		for _, step := range []struct {
			change func()
			events []string
		}{
			{func() {
				u.write("work/.env", "second")
				u.write("work/edited", "second")
			}, []string{"modify edited", "close edited"}},
			{func() { u.write("work/new", "") }, []string{"create new"}},
			{rename("work/new", "work/renamed"), []string{"delete new", "create renamed"}},
			{func() { _ = os.Remove(u.path("work/renamed")) }, []string{"delete renamed"}},
			{func() {
				u.write("draft", "second")
				rename("draft", "work/saved")()
			}, []string{"gone ", "create saved"}},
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
		got := u.sh(`sleep 1
			cat /work/edited /work/saved /work/moved/file /read/edited /review/new
			echo >/work/own
			sleep 1
			mkdir /work/end`)
		assert.Equal(u, "secondsecondfirstsecondsecond", got)
		last := u.expect(events, "create end\n")
		assert.Regexp(u, "create own\nmodify own\nclose own\ncreate end\n$", last)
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
		cmd := u.command("exec", "vm", "sh", "-c", `cd /work/moved
			exec 3>kept 4>lost 5>/review/mine
			rm lost
			cat other >&3
			echo ready
			read
			cat other >&3
			echo mine >&5
			/bin/echo more >&4 || echo reported
			ls
			/bin/pwd`)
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
		cmd := u.command("exec", "vm", "sh", "-ec", `exec 3>/work/log
			echo ready
			i=0
			until [ -e /work/stop ]; do i=$((i+1)); echo $i >&3; done
			seq $i >/work/want`)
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
