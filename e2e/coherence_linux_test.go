package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// guestProcess makes the system calls that it is told to, in /work. probe/calls_linux.go has the verbs.
type guestProcess struct {
	*user
	cmd     *exec.Cmd
	input   io.WriteCloser
	results *bufio.Reader
}

func (u *user) guestProcess(vm string) *guestProcess {
	p := &guestProcess{user: u, cmd: u.command("exec", vm, "/kit/probe", "calls", "/work")}
	p.input, _ = p.cmd.StdinPipe()
	p.results = bufio.NewReader(u.background(p.cmd))
	u.Cleanup(p.end)
	return p
}

func (p *guestProcess) end() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // It may have ended.
	statusOf(p.cmd)
}

func (p *guestProcess) begin(call string) {
	_, err := fmt.Fprintln(p.input, call)
	require.NoError(p, err)
}

func (p *guestProcess) result() string {
	p.Helper()
	line, err := p.results.ReadString('\n')
	require.NoError(p, err)
	return strings.TrimSuffix(line, "\n")
}

func (p *guestProcess) call(call string) string {
	p.Helper()
	p.begin(call)
	return p.result()
}

// do makes calls that must succeed.
func (p *guestProcess) do(calls ...string) {
	p.Helper()
	for _, call := range calls {
		require.Equal(p, "ok", p.call(call), call)
	}
}

// copyProbeToKit puts the probe in kit.
func (u *user) copyProbeToKit() {
	u.write("kit/.keep", "")
	u.succeed(u.program("cp", filepath.Join(sandbox, "probe"), "kit"))
}

// bootTwo starts vm and other. Both have work at /work, and the probe in /kit.
func (u *user) bootTwo(flags ...string) {
	u.write("work/.keep", "")
	u.copyProbeToKit()
	for _, name := range []string{"vm", "other"} {
		u.must(append([]string{"create", name, "--share", "work:/work:rw", "--share", "kit:/kit"}, flags...)...)
		u.must("start", name)
	}
}

func (u *user) openOnHost(name string, flags int) *os.File {
	file, err := os.OpenFile(u.path(name), flags|os.O_CREATE, 0o644)
	require.NoError(u, err)
	u.Cleanup(func() { _ = file.Close() })
	return file
}

func (u *user) mapOnHost(name string) []byte {
	fd := int(u.openOnHost(name, os.O_RDWR).Fd())
	mapped, err := unix.Mmap(fd, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(u, err)
	u.Cleanup(func() { _ = unix.Munmap(mapped) })
	return mapped
}

func countLines(text string) map[string]int {
	counts := map[string]int{}
	for line := range strings.Lines(text) {
		counts[strings.TrimSuffix(line, "\n")]++
	}
	return counts
}

func TestAppendsAreAtomic(t *testing.T) {
	u := newUser(t)
	u.write("work/.git/config", "[user]\n")
	u.bootTwo()

	u.run("between two VMs and the host", func(u *user) {
		const lines = 200
		padding := strings.Repeat(".", 300) // So that many lines cross the end of a page.
		script := fmt.Sprintf(`echo ready
			read
			for i in $(seq %d); do echo "$0 $i %s" >>/work/log; done
			touch /work/$0.done`, lines, padding)
		var starts []io.Writer
		for _, vm := range []string{"vm", "other"} {
			cmd := u.command("exec", vm, "sh", "-ec", script, vm)
			start, _ := cmd.StdinPipe()
			u.background(cmd)
			defer func() { assert.Zero(u, statusOf(cmd)) }()
			starts = append(starts, start)
		}
		fmt.Fprintln(io.MultiWriter(starts...))
		want, log := map[string]int{}, u.openOnHost("work/log", os.O_WRONLY|os.O_APPEND)
		u.eventually("both have finished", func() bool {
			line := fmt.Sprint("host ", len(want))
			want[line] = 1
			fmt.Fprintln(log, line)
			done, _ := filepath.Glob(u.path("work/*.done"))
			return len(done) == 2
		})
		for i := range lines {
			want[fmt.Sprint("vm ", i+1, " ", padding)], want[fmt.Sprint("other ", i+1, " ", padding)] = 1, 1
		}
		got := countLines(u.read("work/log"))
		require.Equal(u, len(want), len(got))
		assert.Equal(u, want, got)
	})
	u.run("however the file was opened, and after the host has cut it", func(u *user) {
		p := u.guestProcess("vm")
		p.do("open late rw", "set-append late", "open late#2 a", "map late#2")
		host := u.openOnHost("work/late", os.O_WRONLY|os.O_APPEND)
		for _, file := range []string{"late", "late#2"} {
			fmt.Fprint(host, "host,")
			p.do("write " + file + " guest, 1")
		}
		assert.Equal(u, "host,guest,host,guest,", u.read("work/late"))
		assert.Equal(u, "host,guest,host,guest,", p.call("pread late"))
		require.NoError(u, host.Truncate(0))
		p.do("write late#2 again 1")
		assert.Equal(u, "again", u.read("work/late"))
	})
	u.run("and vetted where they land", func(u *user) {
		cmd := u.command("exec", "vm", "sh", "-c", `exec 3>>/work/.git/config
			echo 'name = me' >&3
			echo ready
			read
			echo 'name = you' >&3`)
		start, _ := cmd.StdinPipe()
		u.background(cmd)
		fmt.Fprintln(u.openOnHost("work/.git/config", os.O_WRONLY|os.O_APPEND), "[alias]")
		fmt.Fprintln(start)
		assert.Zero(u, statusOf(cmd))
		assert.Equal(u, "[user]\nname = me\n[alias]\n", u.read("work/.git/config"))
		assert.Equal(u, "[user]\nname = me\n[alias]\nname = you\n", u.sh("cat /work/.git/config"))
	})
	u.run("across a restart of fsd", func(u *user) {
		cmd := u.command("exec", "vm", "sh", "-c", `exec 3>>/work/across; echo ready; i=0
			until [ -e /work/stop ]; do i=$((i+1)); echo guest $i >&3 && echo guest $i; done >/tmp/acknowledged`)
		u.background(cmd)
		const restarts = 3
		host, hostLines := u.openOnHost("work/across", os.O_WRONLY|os.O_APPEND), 0
		for range restarts {
			before := strings.Count(u.read("work/across"), "guest")
			u.eventually("more is written", func() bool {
				return strings.Count(u.read("work/across"), "guest") > before
			})
			u.crash("fsd")
			fmt.Fprintln(host, "host", hostLines)
			hostLines++
		}
		u.write("work/stop", "")
		statusOf(cmd)
		got, acknowledged := countLines(u.read("work/across")), countLines(u.sh("cat /tmp/acknowledged"))
		for i := range hostLines {
			acknowledged[fmt.Sprint("host ", i)] = 1
		}
		for line := range acknowledged {
			assert.Equal(u, 1, got[line], line)
		}
		for line, count := range got {
			assert.Regexp(u, `^(guest|host) \d+$`, line)
			assert.Equal(u, 1, count, line)
		}
		assert.LessOrEqual(u, len(got), len(acknowledged)+restarts)
	})
}

func TestAnOpenSeesWhatTheHostHasWritten(t *testing.T) {
	u := newUser(t)
	for _, share := range []string{"work", "read", "review"} {
		for _, name := range []string{"mapped", "linked", "saved", "folder/file"} {
			u.write(share+"/"+name, "first")
		}
	}
	u.copyProbeToKit()
	u.boot("--share", "work:/work:rw", "--share", "read:/read", "--share", "review:/review:review",
		"--share", "kit:/kit")

	for _, share := range []string{"work", "read", "review"} {
		u.run("through a mapping that stays open, in "+share, func(u *user) {
			p, mapped := u.guestProcess("vm"), u.mapOnHost(share+"/mapped")
			// Only the first of these writes changes the file's times.
			for _, text := range []string{"first", "other", "third", "final"} {
				copy(mapped, text)
				assert.Equal(u, text, p.call("cat /"+share+"/mapped"))
			}
		})
		u.run("through a new hard link, in "+share, func(u *user) {
			p := u.guestProcess("vm")
			assert.Equal(u, "first", p.call("cat /"+share+"/linked"))
			require.NoError(u, os.Link(u.path(share+"/linked"), u.path(share+".link")))
			for _, text := range []string{"other", "a longer text", "cut"} {
				u.write(share+".link", text)
				assert.Equal(u, text, p.call("cat /"+share+"/linked"))
			}
		})
		u.run("in the place of what it has just moved aside, in "+share, func(u *user) {
			p := u.guestProcess("vm")
			for i := range 10 {
				for moved, file := range map[string]string{"saved": "saved", "folder": "folder/file"} {
					require.NoError(u, os.Rename(u.path(share+"/"+moved), u.path(fmt.Sprint(share, "/", moved, i))))
					u.write(share+"/"+file, fmt.Sprint("version", i))
					assert.Equal(u, fmt.Sprint("version", i), p.call("cat /"+share+"/"+file))
				}
			}
		})
	}
	u.run("and reads nothing again that is unchanged", func(u *user) {
		u.write("work/large", strings.Repeat("x", 1<<20))
		sent := func() int64 {
			text, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", u.inspect().Processes["fsd"]))
			require.NoError(u, err)
			return u.parseInt(strings.Fields(string(text))[3])
		}
		u.eventually("a read comes from the guest's cache", func() bool {
			before := sent()
			u.sh("cat /work/large >/dev/null")
			return sent()-before < 64<<10
		})
	})
}
