package e2e

import (
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	clipboardWrite = "\x1b]52;c;Z3Vlc3Q=\a" // "guest"
	coloured       = "\x1b[1;31mred\x1b[m"

	// actingOutput writes and reads the clipboard, sends a file, asks for the title, and goes past a multiplexer.
	actingOutput = "<" + clipboardWrite + "\x1b]52;c;?\a\x1b]1337;File=name=YQ==:YQ==\a\x1b[21t" +
		"\x1bPtmux;\x1b\x1b]52;c;?\a\x1b\\" + coloured + ">"
)

// seenOnTerminal returns all that a command writes to its terminal.
func (u *user) seenOnTerminal(cmd *exec.Cmd) string {
	u.Helper()
	terminal, _ := u.onTerminal(cmd)
	seen, _ := io.ReadAll(terminal) // It ends with EIO when the command has.
	require.Zero(u, statusOf(cmd), "%q", seen)
	return string(seen)
}

func TestAGuestOnlyDrawsOnATerminal(t *testing.T) {
	u := newUser(t)
	const printIt = `printf %s "$OUTPUT"`
	u.boot("-t", "-e", "OUTPUT="+actingOutput, "--", "sh", "-c", "while read -r _; do "+printIt+"; echo; done")
	const drawn = "<" + coloured + ">"

	u.run("from each command and stream", func(u *user) {
		for _, args := range [][]string{
			{"exec", "-t", "vm", "sh", "-c", printIt},
			{"exec", "-T", "vm", "sh", "-c", printIt},
			{"exec", "-n", "vm", "sh", "-c", printIt + " >&2"},
			{"run", "-e", "OUTPUT=" + actingOutput, "--", "sh", "-c", printIt},
		} {
			seen := u.seenOnTerminal(u.command(args...))
			assert.Contains(u, seen, drawn, args)
			assert.Contains(u, seen, "blocked a write to your clipboard; to allow it, add --clipboard", args)
		}
		attach := u.command("attach", "vm")
		terminal, _ := u.onTerminal(attach)
		_, err := terminal.WriteString("\n")
		require.NoError(u, err)
		assert.Contains(u, u.expect(terminal, ">"), drawn)
		u.kill(attach.Process.Pid, syscall.SIGTERM)
		require.Zero(u, statusOf(attach))
	})
	u.run("two streams make no sequence together", func(u *user) {
		const halves = `printf '\033'
			sleep 0.2
			printf ']52;c;?\a' >&2
			sleep 0.2
			printf '\a\302'
			sleep 0.2
			printf '\235' >&2`
		seen := u.seenOnTerminal(u.command("exec", "-T", "vm", "sh", "-c", halves))
		assert.Contains(u, seen, "]52;c;?")
		assert.NotContains(u, seen, "\x1b")
		assert.NotContains(u, seen, "\u009d")
	})
	u.run("a pipe is exact, also beside a terminal", func(u *user) {
		assert.Equal(u, actingOutput, u.sh(printIt))
		assert.Equal(u, actingOutput, u.must("exec", "-t", "vm", "sh", "-c", printIt))
		seen := u.seenOnTerminal(u.program("sh", "-c", `"$0" exec vm sh -c "$1; $1 >&2" >piped`, quollPath(), printIt))
		assert.Contains(u, seen, drawn)
		assert.Equal(u, actingOutput, u.read("piped"))
	})
	u.run("no answer is typed into the user's shell", func(u *user) {
		assert.Equal(u, "\x1b[6n", u.seenOnTerminal(u.command("exec", "vm", "printf", `\033[6n`)))
		assert.Empty(u, u.seenOnTerminal(u.command("exec", "-n", "vm", "printf", `\033[6n`)))
	})
	u.run("logs and JSON hold no control", func(u *user) {
		u.sh(`printf '\302\23552;c;?\302\234\n' >/dev/console`)
		u.eventually("the line is logged", func() bool {
			return strings.Contains(u.must("logs", "--console", "vm"), "u009d52")
		})
		assert.Contains(u, u.seenOnTerminal(u.command("logs", "--console", "--json", "vm")), `\u009d52;c;?\u009c`)
		assert.NotContains(u, u.seenOnTerminal(u.command("logs", "vm")), "\x1b")
	})
	u.run("the filter is jailed, and without it nothing is shown", func(u *user) {
		cmd := u.command("exec", "vm", "sh", "-c", "echo ready; read -r _; "+printIt)
		terminal, _ := u.onTerminal(cmd)
		u.expect(terminal, "ready")
		pid := u.pidOf("quoll-cli-terminal")
		status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
		require.NoError(u, err)
		assert.Contains(u, string(status), "Seccomp:\t2")
		u.kill(pid, syscall.SIGKILL)
		_, err = terminal.WriteString("\n")
		require.NoError(u, err)
		assert.NotContains(u, u.expect(terminal, "the terminal filter failed"), "red")
		assert.Equal(u, 125, statusOf(cmd))
	})
}

// pidOf finds the one process of a program, in the tests' own PID namespace.
func (u *user) pidOf(program string) int {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		cmdline, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
		if name, _, _ := strings.Cut(string(cmdline), "\x00"); strings.HasSuffix(name, program) {
			pid, err := strconv.Atoi(entry.Name())
			require.NoError(u, err)
			return pid
		}
	}
	require.Fail(u, "no process of "+program)
	return 0
}

func TestClipboardWritesAreGrantedAndTakenBack(t *testing.T) {
	u := newUser(t)
	u.write("vm.toml", "clipboard = true\n")
	u.boot("-f", "vm.toml")
	assert.Regexp(t, `clipboard +may be written`, u.must("inspect", "vm"))
	copies := func(flags ...string) bool {
		args := slices.Concat([]string{"exec"}, flags, []string{"vm", "printf", "%s", actingOutput})
		seen := u.seenOnTerminal(u.command(args...))
		assert.NotContains(t, seen, "52;c;?")
		return strings.Contains(seen, clipboardWrite)
	}
	assert.True(t, copies())
	assert.False(t, copies("--clipboard=false"))

	running := u.command("exec", "vm", "sh", "-c", `echo ready; read -r _; printf %s "$0"`, actingOutput)
	terminal, _ := u.onTerminal(running)
	u.expect(terminal, "ready")
	assert.Empty(t, u.quoll("update", "vm", "--clipboard=false").stderr)
	_, err := terminal.WriteString("\n")
	require.NoError(t, err)
	assert.NotContains(t, u.expect(terminal, "blocked a write to your clipboard"), clipboardWrite)
	assert.Zero(t, statusOf(running))
	assert.NotContains(t, u.must("inspect", "vm"), "may be written")
	assert.True(t, copies("--clipboard"))

	// tmux stands for the user's terminal, and its buffer for the clipboard.
	screen := u.openTerminal(".")
	screen.tmux("set", "-g", "set-clipboard", "on", ";", "set-buffer", "the user's")
	screen.enter(`quoll exec vm printf '\033]52;c;Z3Vlc3Q=\a'; echo first $?`)
	screen.await("first 0")
	assert.Equal(t, "the user's", screen.tmux("show-buffer"))
	screen.enter(`quoll exec --clipboard vm printf '\033]52;c;Z3Vlc3Q=\a'; echo second $?`)
	screen.await("second 0")
	assert.Equal(t, "guest", screen.tmux("show-buffer"))
}

// TestTmuxInAGuestDrawsAsOnTheHost runs the host's own tmux on both sides. It is told the terminal's features,
// since it may otherwise draw before it has the answers to its questions.
func TestTmuxInAGuestDrawsAsOnTheHost(t *testing.T) {
	u := newUser(t)
	u.write("kit/draw", `export TERM=xterm-256color SHELL=/bin/sh
exec tmux -u -T RGB,usstyle -f /dev/null -S "$1" \
	new-session 'seq 100; printf "\033[1;31mred \033[4:3;48;2;1;2;3m漢 é\033[m done"; read -r _' \; \
		set status-right '' \; rename-window drawn \; \
	split-window -h 'printf "\033(0lqk\033(B right"; read -r _; tmux -S "'$1'" kill-session'
`)
	u.must("image", "import", sandbox+"/debian.tar", "debian")
	u.boot("--image", "debian", "--share", "/usr", "--share", "kit:/kit")
	var pictures []string
	for _, line := range []string{"sh kit/draw inner", "quoll exec vm sh /kit/draw /tmp/inner"} {
		screen := u.openTerminal(".")
		screen.enter(line)
		screen.await(`(?s)right.*done.*drawn`)
		pictures = append(pictures, screen.tmux("capture-pane", "-p", "-e"))
		screen.press("Enter")
		screen.await(`exited`)
	}
	assert.Equal(t, pictures[0], pictures[1])
}
