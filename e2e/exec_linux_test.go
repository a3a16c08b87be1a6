package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestExec(t *testing.T) {
	u := newUser(t)
	u.boot("-e", "FROM_VM=1", "-e", "BOTH=vm")
	execute := func(u *user, flags ...string) func(script string) *exec.Cmd {
		return func(script string) *exec.Cmd {
			return u.command(append(append([]string{"exec"}, flags...), "vm", "--", "sh", "-c", script)...)
		}
	}

	u.run("stdin arrives whole, and ends", func(u *user) {
		for _, size := range []int64{0, 65537, 100 << 20} {
			u.requireEcho(execute(u)("cat"), size)
		}
	})
	u.run("stdout and stderr stay apart", func(u *user) {
		assert.Equal(u, result{"out\n", "err\n", 0}, u.try("echo out; echo err >&2"))
	})
	u.run("-n leaves stdin alone", func(u *user) {
		cmd := execute(u, "-n")("cat")
		cmd.Stdin = strings.NewReader("not for the guest")
		assert.Empty(u, u.succeed(cmd))
	})
	u.run("exit statuses", func(u *user) {
		for script, status := range map[string]int{"exit 42": 42, "kill -KILL $$": 137, "kill -TERM $$": 143} {
			assert.Equal(u, status, u.try(script).status, script)
		}
		statuses := map[string]int{"no-such-program": 127, "/no/such": 127, "/etc/passwd": 126, "/etc": 126}
		for program, status := range statuses {
			r := u.quoll("exec", "vm", program)
			assert.Equal(u, status, r.status, program)
			assert.Contains(u, r.stderr, program)
		}
	})
	u.run("signals reach a trap by name, with stdin backed up", func(u *user) {
		for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGUSR1} {
			u.requireTrapped(execute(u), signal)
		}
	})
	u.run("a timeout ends a command that ignores it", func(u *user) {
		r := u.finish(execute(u, "--timeout", "3")("trap '' TERM; echo $$; exec sleep 1000"))
		assert.Equal(u, 124, r.status)
		assert.Contains(u, r.stderr, "timed out after 3s")
		u.eventually("the command has ended", func() bool { return u.try("kill -0 "+r.stdout).status != 0 })
		assert.Equal(u, 7, u.finish(execute(u, "--timeout", "10m")("exit 7")).status)
	})
	u.run("a terminal has the caller's size", func(u *user) { u.requireTerminal(execute(u)) })
	u.run("-t and -T overrule the caller", func(u *user) {
		assert.Equal(u, 0, u.finish(execute(u, "-t")("test -t 0 -a -t 1")).status)
		assert.Equal(u, 1, u.finish(execute(u)("test -t 1")).status)
		cmd := execute(u, "-T")("test -t 1")
		u.onTerminal(cmd)
		assert.Equal(u, 1, statusOf(cmd))
		piped := execute(u, "-t")("cat >/dev/null")
		piped.Stdin = strings.NewReader("no newline")
		u.succeed(piped)
	})
	u.run("print then exit loses nothing", func(u *user) {
		var runs sync.WaitGroup
		for _, flag := range []string{"-T", "-t", "-T", "-t"} {
			runs.Go(func() {
				for i := range 125 {
					// Now and then, more than every buffer on the way holds.
					size := 1 + i*40
					if i%25 == 0 {
						size = 700_000
					}
					cmd := u.command("exec", "-n", flag, "vm", "dd", "if=/dev/zero", "count=1", "status=none",
						fmt.Sprint("bs=", size))
					reader := &slowReader{}
					cmd.Stdout = reader
					if !assert.NoError(u, cmd.Run()) || !assert.Equal(u, size, reader.count, flag) {
						return
					}
				}
			})
		}
		runs.Wait()
	})
	u.run("a background writer holds nothing up, and lives on", func(u *user) {
		u.sh("(while echo more; do echo >>/tmp/written; sleep 0.05; done) &")
		u.sh("rm -f /tmp/written")
		u.eventually("it goes on writing", func() bool {
			return u.try("test $(wc -l </tmp/written) -gt 10").status == 0
		})
	})
	u.run("a closed stdout breaks the command's pipe", func(u *user) {
		cmd := u.command("exec", "vm", "yes", "ready")
		stdout := u.background(cmd)
		require.NoError(u, stdout.Close())
		assert.Equal(u, 141, statusOf(cmd))
	})
	u.run("a killed client hangs up on its command", func(u *user) {
		cmd := execute(u)("trap 'touch /tmp/hung-up; exit' HUP; echo ready; sleep 1000 & wait")
		u.background(cmd)
		require.NoError(u, cmd.Process.Kill())
		statusOf(cmd)
		u.eventually("the trap has run", func() bool { return u.try("test -e /tmp/hung-up").status == 0 })
	})
	u.run("variables, user and folder", func(u *user) {
		u.env = append(u.env, "COPIED=a b=c")
		flags := execute(u, "-e", "BOTH=exec", "-e", "COPIED", "-e", "UNSET", "-u", "nobody", "-w", "/tmp", "-i",
			"--rm")
		printAll := "echo $FROM_VM $BOTH $COPIED ${UNSET-none} $(id -u) $(id -g) $PWD >/dev/stdout"
		assert.Equal(u, "1 exec a b=c none 65534 65534 /tmp\n", u.succeed(flags(printAll)))
		assert.Equal(u, "12 34\n", u.succeed(execute(u, "-u", "12:34")("echo $(id -u) $(id -g)")))
		for flag, value := range map[string]string{"-u": "nosuch", "-w": "/nosuch"} {
			r := u.finish(execute(u, flag, value)("true"))
			assert.Equal(u, 125, r.status)
			assert.Contains(u, r.stderr, value)
		}
	})
	u.run("what Quoll quotes is escaped", func(u *user) {
		r := u.quoll("exec", "vm", "\x1b[2Jgone")
		assert.Contains(u, r.stderr, `\x1b[2Jgone`)
		assert.NotContains(u, r.stderr+u.must("events", "vm"), "\x1b")
	})
	u.run("a lost VM is a failure, and the terminal is restored", func(u *user) { u.requireLoss(execute(u)) })
}

func TestRun(t *testing.T) {
	u := newUser(t)
	run := func(u *user, flags ...string) func(script string) *exec.Cmd {
		return func(script string) *exec.Cmd {
			return u.command(append(append([]string{"run", "--name", "vm"}, flags...), "--", "sh", "-c", script)...)
		}
	}
	u.run("with an empty QUOLL_HOME", func(u *user) {
		u.env = append(u.env, "QUOLL_HOME="+u.TempDir())
		r := u.quoll("run", "--", "sh", "-c", "echo hi; exit 3")
		assert.Equal(u, "hi\n", r.stdout)
		assert.Equal(u, 3, r.status)
		assert.LessOrEqual(u, strings.Count(r.stderr, "\n"), 1, "at most the line about emulation: %s", r.stderr)
	})
	u.run("stdin", func(u *user) { u.requireEcho(run(u)("cat"), 1<<20) })
	u.run("a signal", func(u *user) { u.requireTrapped(run(u), syscall.SIGTERM) })
	u.run("a timeout", func(u *user) { assert.Equal(u, 124, u.finish(run(u, "--timeout", "1s")("sleep 1000")).status) })
	u.run("a terminal", func(u *user) { u.requireTerminal(run(u)) })
	u.run("a lost VM", func(u *user) { u.requireLoss(run(u)) })
	u.run("a guest that panics", func(u *user) {
		r := u.finish(run(u)("echo c >/proc/sysrq-trigger"))
		assert.Equal(u, 125, r.status)
		assert.Contains(u, r.stderr, "panicked")
	})
}

type slowReader struct{ count int }

func (r *slowReader) Write(p []byte) (int, error) {
	time.Sleep(20 * time.Millisecond)
	r.count += len(p)
	return len(p), nil
}

func randomBytes(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func (u *user) requireEcho(cat *exec.Cmd, size int64) {
	u.Helper()
	sent, received := sha256.New(), sha256.New()
	cat.Stdin, cat.Stdout = io.TeeReader(randomBytes(size), sent), received
	require.NoError(u, cat.Run())
	require.Equal(u, sent.Sum(nil), received.Sum(nil), "%d bytes", size)
}

func (u *user) requireTrapped(sh func(string) *exec.Cmd, signal syscall.Signal) {
	u.Helper()
	name := strings.TrimPrefix(unix.SignalName(signal), "SIG")
	cmd := sh(fmt.Sprintf("trap 'echo got %s; exit 9' %[1]s; echo ready; while :; do sleep 0.1; done", name))
	stdin, feed, err := os.Pipe()
	require.NoError(u, err)
	defer stdin.Close()
	defer feed.Close()
	cmd.Stdin = stdin
	stdout := u.background(cmd)
	require.NoError(u, feed.SetWriteDeadline(time.Now().Add(time.Second)))
	_, err = io.Copy(feed, randomBytes(64<<20))
	require.ErrorIs(u, err, os.ErrDeadlineExceeded, "stdin should have backed up")

	require.NoError(u, cmd.Process.Signal(signal))
	u.expect(stdout, "got "+name+"\n")
	require.Equal(u, 9, statusOf(cmd))
}

// onTerminal starts cmd on a terminal of 50 by 132, and returns the far end and the settings before.
func (u *user) onTerminal(cmd *exec.Cmd) (*os.File, *unix.Termios) {
	u.Helper()
	master, slave, err := pty.Open()
	require.NoError(u, err)
	defer slave.Close()
	u.Cleanup(func() { _ = master.Close() })
	require.NoError(u, pty.Setsize(master, &pty.Winsize{Rows: 50, Cols: 132}))
	before := u.termios(master)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(u, cmd.Start())
	return master, before
}

func (u *user) termios(terminal *os.File) *unix.Termios {
	settings, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	require.NoError(u, err)
	return settings
}

func (u *user) requireTerminal(sh func(string) *exec.Cmd) {
	u.Helper()
	cmd := sh(`echo "first $(stty size)"
		trap 'echo "then $(stty size)"' WINCH
		echo ready
		while :; do sleep 0.1; done`)
	terminal, before := u.onTerminal(cmd)
	require.Contains(u, u.expect(terminal, "ready"), "first 50 132")
	require.NoError(u, pty.Setsize(terminal, &pty.Winsize{Rows: 30, Cols: 100}))
	u.expect(terminal, "then 30 100")
	_, err := terminal.WriteString("\x03")
	require.NoError(u, err)
	require.Equal(u, 130, statusOf(cmd))
	require.Equal(u, before, u.termios(terminal))
}

func (u *user) requireLoss(sh func(string) *exec.Cmd) {
	u.Helper()
	cmd := sh("echo ready; sleep 1000")
	terminal, before := u.onTerminal(cmd)
	u.expect(terminal, "ready")
	require.NotEqual(u, before, u.termios(terminal), "the terminal should be raw")
	u.kill(u.inspect().Processes["hypervisor"], syscall.SIGKILL)
	u.expect(terminal, "the VM was lost before the command ended: the hypervisor ended")
	require.Equal(u, 125, statusOf(cmd))
	require.Equal(u, before, u.termios(terminal))
}

func TestManyCommandsAtOnce(t *testing.T) {
	u := newUser(t)
	u.boot()
	const most = 256
	var commands []*exec.Cmd
	var inputs []io.WriteCloser
	var outputs []io.Reader
	for range most {
		cmd := u.command("exec", "vm", "cat")
		input, _ := cmd.StdinPipe()
		output, _ := cmd.StdoutPipe()
		require.NoError(t, cmd.Start())
		commands, inputs, outputs = append(commands, cmd), append(inputs, input), append(outputs, output)
	}
	for i := range most {
		fmt.Fprintln(inputs[i], i)
		require.Equal(t, fmt.Sprintln(i), u.expect(outputs[i], "\n"))
	}
	u.refused("256 commands already", "exec", "vm", "true")
	for i := range most {
		require.NoError(t, inputs[i].Close())
		require.Zero(t, statusOf(commands[i]))
	}
	u.sh("true")
}
