package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
)

// addProgram puts a script first in the user's PATH.
func (u *user) addProgram(name, script string) {
	u.write("bin/"+name, "#!/bin/sh\n"+script+"\n")
	require.NoError(u, os.Chmod(u.path("bin/"+name), 0o755))
	i := slices.IndexFunc(u.env, func(variable string) bool { return strings.HasPrefix(variable, "PATH=") })
	u.env = append(slices.Clone(u.env), "PATH="+u.path("bin")+":"+strings.TrimPrefix(u.env[i], "PATH="))
}

// newShellUser has the built-in agent "shell" on the base image, and a desktop that notes each notification.
func newShellUser(t *testing.T) *user {
	u := newUser(t)
	u.write(".config/quoll/agents.toml", "[agent.shell]\nbase = 'base'\n")
	u.write("project/notes.txt", "first\n")
	u.write("notified", "")
	u.addProgram("notify-send", `echo "$@" >>`+u.path("notified"))
	return u
}

func (u *user) awaitNotification(text string) {
	u.Helper()
	u.eventually("a notification says "+text, func() bool { return strings.Contains(u.read("notified"), text) })
}

// hangUp closes the terminal, as closing its window does.
func (t terminal) hangUp() {
	t.tmux("new-session", "-d", "sleep", "1000") // That keeps the server.
	t.tmux("kill-session", "-t", "0")
}

func TestASessionOutlastsItsTerminal(t *testing.T) {
	u := newShellUser(t)
	u.write("project/task", `echo before
		until [ -e go ]; do sleep 0.1; done
		echo finished >>notes.txt
		printf '\a'
		draw() { printf '\033[2J\033[5;10Hsize %s\033[2;3H' "$(stty size)"; }
		printf '\033[?1049h\033[?25l\033[?1000h'
		trap draw WINCH
		draw
		until [ -e end ]; do sleep 0.1; done
		printf '\033[?1049l\033[?25h\033[?1000l'
		echo last words
		exit 3`)

	u.run("it works on, and tells the user", func(u *user) {
		first := u.openTerminal("project")
		first.enter("quoll agent shell --live -- sh task")
		first.await("before")
		first.hangUp()
		u.eventually("the terminal's quoll has gone", func() bool {
			sessions := u.path(".local/share/quoll/vms/shell-project/sessions")
			viewers, _ := filepath.Glob(sessions + "/*/viewer") // The pattern is sound.
			return len(viewers) == 1 && u.program("flock", "-n", viewers[0], "true").Run() == nil
		})
		u.write("project/go", "")
		u.awaitNotification("shell-project has rung the bell")
		assert.Equal(u, "first\nfinished\n", u.read("project/notes.txt"))
		u.awaitNotification("shell-project waits for you")
	})
	u.run("a window of another size gets the screen and its modes, and gives them back", func(u *user) {
		second := u.openTerminal("project")
		second.tmux("resize-window", "-x", "70", "-y", "20")
		modes := second.modes()
		second.enter("quoll agent shell")
		second.await(`^\n{4} {9}size 20 70\s*$`)
		assert.Regexp(u, "^alternate 1 cursor 0 mouse 1", second.modes())

		// This one has the same size, so the program does not draw again.
		third := u.openTerminal("project")
		third.tmux("resize-window", "-x", "70", "-y", "20")
		third.enter("quoll attach shell-project")
		third.await(`^\n{4} {9}size 20 70\s*$`)
		assert.Equal(u, "2 1\n", third.tmux("display", "-p", "#{cursor_x} #{cursor_y}"))
		second.await(`(?s)another terminal has taken over.*host>`)
		assert.Equal(u, modes, second.modes())
		third.press("C-p")
		third.press("C-q")
		third.await(`(?s)works on in shell-project.*host>`)
	})
	u.run("an end that nobody saw is told later", func(u *user) {
		u.write("project/end", "")
		u.awaitNotification("shell-project has ended")
		assert.Equal(u, "stopped", decode[vmStatus](u, u.must("inspect", "--json", "shell-project")).State)
		u.eventually("its keeper has gone", func() bool {
			return !strings.Contains(strings.Join(otherProcesses(), " "), "quoll")
		})
		r := u.quoll("attach", "shell-project")
		assert.Equal(u, 3, r.status)
		assert.Regexp(u, `(?s)ended with status 3.*before.*last words.*modified notes.txt`, r.stderr)
		u.refused("no agent is at work", "attach", "shell-project")
	})
	u.run("-d needs no terminal, and a program that suspends itself comes back", func(u *user) {
		u.succeed(u.inProject("project", "agent", "shell", "-d", "--", "sh", "-c", `
			trap 'echo continued' CONT
			kill -TSTP 0
			kill -STOP $$
			sh -c 'kill -STOP $$'
			seq 100
			echo awake
			read -r word
			exit $word`))
		screen := u.openTerminal("project")
		screen.enter("quoll attach shell-project; echo status $?")
		screen.await(`99\s+100\s+awake`)
		assert.Contains(u, screen.tmux("capture-pane", "-p", "-S", "-"), "continued\ncontinued\n")
		screen.enter("7")
		screen.await(`(?s)0 changes.*status 7`)
	})
}

func TestQuollsOwnPartInAnAgentsTerminal(t *testing.T) {
	u := newShellUser(t)
	const png = "\x89PNG\r\n\x1a\n"
	u.write("my shot.png", png+"dropped")
	u.write("clipboard", png+"copied")
	u.addProgram("wl-paste", "cat "+u.path("clipboard"))
	u.env = append(u.env, "LANG=de_DE.UTF-8", "TZ=Asia/Kolkata")
	witness := u.serve("127.0.0.1", mock.Say("reached"))
	screen := u.openTerminal("project")
	screen.enter("quoll agent shell --ask")
	screen.await(`project #\s*$`)

	u.run("the locale and the time zone are the user's", func(*user) {
		screen.enter(`clear; echo $LANG $(date +%z) $(stty -a | grep -o '.iutf8')`)
		screen.await(`C.UTF-8 \+0530 iutf8`)
	})
	u.run("a question shows, and is answered there", func(u *user) {
		screen.enter(fmt.Sprint("clear; echo; echo kept; wget -qO- http://host.quoll.internal:", witness.Port))
		screen.await(`^ quoll: press Ctrl-\] to answer whether it may reach host:`)
		screen.press("C-]")
		screen.await(`^Quoll has paused(?s).*Allow \[o\]nce`)
		assert.NotContains(u, screen.screen(), "kept")
		assert.Zero(u, witness.Connections())
		screen.enter("o")
		screen.await(`^\s*kept\s+reached`)
	})
	u.run("an image is sent when it is pasted or dropped", func(u *user) {
		const receive = `clear; printf '\033[?2004h'; echo; echo ready; read -r line; printf '\033[?2004l'; ` +
			`tail -c +9 $(echo "$line" | grep -o '/tmp/[a-z0-9/.-]*'); echo`
		screen.enter(receive)
		screen.await(`(?m)^ready`)
		screen.tmux("set-buffer", "'"+u.path("my shot.png")+"' ")
		screen.tmux("paste-buffer", "-p")
		screen.await("sent my shot.png to the agent")
		screen.press("Enter")
		screen.await(`(?m)^dropped`)

		screen.enter(receive)
		screen.await(`(?m)^ready\s*\z`)
		screen.press("C-v")
		screen.await("sent the image in your clipboard")
		screen.press("Enter")
		screen.await(`(?m)^copied`)
	})
	u.run("a link is shown, and not opened", func(u *user) {
		u.addProgram("xdg-open", "touch "+u.path("opened"))
		screen.enter(`clear; setsid xdg-open 'https://example.test/login?'$((6*7)) >/dev/null`)
		screen.await("to see the link")
		screen.press("C-]")
		screen.await(`(?m)^https://example.test/login\?42`)
		screen.press("Enter")
		screen.await(`project #\s*$`)
		screen.enter("exit")
		screen.await(`host>\s*$`)
		assert.NoFileExists(u, u.path("opened"))
	})
}

func TestAnAgentsHistoryOutlastsItsImage(t *testing.T) {
	u := newUser(t)
	preset := func(version string) {
		u.write(".config/quoll/agents.toml", `[agent.mine]
			install = "echo `+version+` $(nproc) >/version"
			run = 'exec sh -ec "$1"'
			credentials = ["TOKEN@api.test", "KEY@api.test"]
			login_allow = ["login.test"]
			not_needed = ["*.telemetry.test"]`)
	}
	run := func(script string, flags ...string) result {
		args := slices.Concat([]string{"agent", "mine"}, flags, []string{"--", script})
		r := u.finish(u.inProject("project", args...))
		require.Zero(t, r.status, r.stderr)
		return r
	}
	preset("old")
	u.write("project/notes.txt", "")
	u.storeSecret("KEY", "made-up-key")
	r := run(`cat /version; mkdir ~/.agent; echo said >~/.agent/history; echo tool >/usr/bin/tool; echo work >notes.txt
		for host in a.telemetry.test needed.test; do wget -q $host || true; done`, "--cpus", "1")
	assert.Equal(t, "old 1\n", r.stdout)
	assert.Contains(t, r.stderr, "blocked needed.test")
	assert.NotContains(t, r.stderr, "blocked a.telemetry.test")

	preset("new")
	const kept = "cat ~/.agent/history notes.txt; "
	r = run(kept+"cat /version /usr/bin/tool", "--update", "--cpus", "1")
	assert.Equal(t, "said\nwork\nnew 1\ntool\n", r.stdout)
	assert.Equal(t, "said\nwork\n", run(kept+`test -z "$KEY"`, "--token-in-guest").stdout)

	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	r = run(kept+"test -e /etc/debian_version -a ! -e /usr/bin/tool; cat /var/lib/quoll/set-aside-*/usr/bin/tool",
		"--image", "debian", "--token-in-guest=false")
	assert.Equal(t, "said\nwork\ntool\n", r.stdout)
	assert.Equal(t, "said\nwork\n", run(kept+`test -n "$KEY" -a -e /etc/debian_version`).stdout)

	u.importDebianWith("with-user", "mkdir etc; echo dev:x:1000:1000::/home/dev:/bin/sh >etc/passwd")
	r = run(kept+"echo more >>~/.agent/history; echo $HOME", "--image", "with-user", "-u", "dev")
	assert.Equal(t, "said\nwork\n/home/dev\n", r.stdout)
}
