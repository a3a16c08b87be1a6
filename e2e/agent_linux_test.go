package e2e

import (
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
)

// newAgentUser has an agent "shell", which runs its argument, and a project.
func newAgentUser(t *testing.T) *user {
	u := newUser(t)
	u.write(".config/quoll/agents.toml", `
[agent.shell]
base = "base"
install = "echo installing; if env | grep KEY || grep fuse /proc/mounts; then exit 1; fi; echo installed >/marker"
run = 'exec sh -c "$1"'
credentials = ["SHELL_TOKEN@api.test", "SHELL_KEY@api.test"]
private = ["node_modules"]
`)
	u.write("project/notes.txt", "first\n")
	return u
}

func (u *user) agent(script string, flags ...string) *exec.Cmd {
	return u.inProject("project", slices.Concat([]string{"agent", "shell"}, flags, []string{"--", script})...)
}

func TestTheAgentCommand(t *testing.T) {
	u := newAgentUser(t)
	witness := u.serve("127.0.0.1", mock.Say("reached"))
	fetch := fmt.Sprint("wget -qO- http://host.quoll.internal:", witness.Port)

	u.run("it offers to store a key, and prepares an image with neither key nor share", func(u *user) {
		u.env = append(u.env, "SHELL_KEY=made-up-key")
		assert.Contains(u, u.finish(u.agent("true")).stderr, "printenv SHELL_KEY | quoll secret set SHELL_KEY")
		assert.Equal(u, "[]\n", u.must("ls", "--json"))
		screen := u.openTerminal("project")
		screen.enter(`quoll agent shell --live -- 'cat /marker; echo key $SHELL_KEY token $SHELL_TOKEN.'`)
		screen.await(`\$SHELL_KEY is set`)
		screen.enter("y")
		screen.await(`(?s)  installing.*the VM shell-project, and can reach only.*hosts +api.test:443.*` +
			`installed\s+key quoll-placeholder-\w+ token \..*0 changes`)
	})
	u.run("it says what changed and what was blocked, and keeps the VM", func(u *user) {
		u.write("project/node_modules/hosts", "")
		r := u.finish(u.agent(`pwd
			echo more >>notes.txt
			mkdir node_modules
			touch new node_modules/guests ~/history; ` + fetch + `
			exit 3`))
		assert.Equal(u, result{u.path("project") + "\n", r.stderr, 3}, r)
		assert.Regexp(u,
			`2 changes in .*\n  added    new\n  modified notes.txt\n.*undo.*\n.*blocked host.quoll.internal`, r.stderr)
		assert.NoFileExists(u, u.path("project/node_modules/guests"))
		assert.Equal(u, "stopped", decode[vmStatus](u, u.must("inspect", "--json", "shell-project")).State)
		grant := fmt.Sprint("host:", witness.Port)
		assert.Equal(u, "reached", u.succeed(u.agent("test -e ~/history && "+fetch, "--allow", grant)))
		assert.Equal(u, "reached", u.succeed(u.agent(fetch)))
		u.must("revoke", "shell-project", fmt.Sprint("host:", witness.Port))
	})
	u.run("an agent that edits quoll.toml gains nothing", func(u *user) {
		u.write("project/diary", "hidden")
		u.write("project/quoll.toml", `hide = ["diary"]`)
		u.succeed(u.inProject("project", "trust", "--yes"))
		before := witness.Connections()
		edit := fmt.Sprintf(`echo 'allow = ["host:%d"]' >quoll.toml; cat diary; %s`, witness.Port, fetch)
		r := u.finish(u.agent(edit))
		assert.Empty(u, r.stdout)
		r = u.finish(u.agent("cat diary; " + fetch))
		assert.Equal(u, result{"", r.stderr, 125}, r)
		assert.Regexp(u, `(?s)\+ allow host:\d+.*- hide diary.*quoll trust`, r.stderr)
		screen := u.openTerminal("project")
		screen.enter("quoll agent shell -- 'cat diary; " + fetch + "'")
		screen.await("Do you agree")
		screen.press("Enter")
		screen.await("nothing has changed")
		assert.Equal(u, before, witness.Connections())

		screen.enter("clear; quoll agent shell -- 'cat diary; " + fetch + "; rm quoll.toml'")
		screen.await(`^quoll: (?s).*Do you agree`)
		screen.enter("yes")
		screen.await(`(?s)hiddenreached.*deleted  quoll.toml`)
		assert.Equal(u, 125, u.finish(u.agent("true")).status)
		u.succeed(u.inProject("project", "trust", "--yes"))
		assert.Equal(u, 1, u.finish(u.agent(fetch)).status, "what the file no longer grants is gone")
	})
	u.run("two work at once in review mode", func(u *user) {
		var inputs []io.Closer
		var agents []*exec.Cmd
		for _, name := range []string{"shell-project", "second"} {
			script := "echo " + name + " >>notes.txt; echo ready; cat; test $(wc -l <notes.txt) = 3"
			cmd := u.agent(script, "--review", "--name", name)
			input, _ := cmd.StdinPipe()
			u.background(cmd)
			inputs, agents = append(inputs, input), append(agents, cmd)
		}
		assert.Contains(u, u.finish(u.agent("true", "--review=false")).stderr, "--name")
		assert.Equal(u, "shell-project\n", u.succeed(u.agent("tail -n 1 notes.txt")),
			"a third joins the first, and leaves it running")
		for i, name := range []string{"shell-project", "second"} {
			require.NoError(u, inputs[i].Close())
			assert.Zero(u, statusOf(agents[i]))
			assert.True(u, strings.HasSuffix(u.must("diff", name), " more\n+"+name+"\n"))
		}
		u.write("project/quoll.toml", `share = [".:rw"]`)
		u.succeed(u.inProject("project", "trust", "--yes"))
		u.succeed(u.agent("echo third >>notes.txt")) // The flag lasts, and lies over the file.
		assert.Equal(u, "first\nmore\n", u.read("project/notes.txt"))
		u.must("apply", "--yes", "second")
		assert.Equal(u, "first\nmore\nsecond\n", u.read("project/notes.txt"))
	})
	u.run("its screen draws, resizes, takes Ctrl-C, and is restored when the VM is killed", func(u *user) {
		u.write("project/draw", `draw() { printf '\033[2J\033[5;10Hsize %s %s' "$(stty size)" "$1"; }
printf '\033[?1049h\033[?25l\033[?1000h\033[?1h\033[3;20r'
trap draw WINCH
trap 'draw interrupted' INT
draw
while :; do sleep 0.1; done`)
		screen := u.openTerminal("project")
		modes := screen.modes()
		screen.enter("quoll agent shell -- 'exec sh draw'")
		screen.await(`^\n{4} {9}size 40 120`)
		screen.tmux("resize-window", "-x", "90", "-y", "30")
		screen.await("size 30 90")
		screen.press("C-c")
		screen.await("size 30 90 interrupted")
		screen.requireRestoredAfterLoss("shell-project", modes)
	})
	u.run("git works live in a worktree", func(u *user) {
		u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
		const commit = "git -c user.name=T -c user.email=t@example.test commit -qm"
		u.succeed(u.program("sh", "-ec", `git init -q main
			cd main; `+commit+` first --allow-empty
			git worktree add -q ../tree
			git worktree add -q ../other`))
		u.succeed(u.inProject("tree", "agent", "shell", "--live", "--image", "debian", "--", `set -e
			touch file
			git add file; `+commit+` second
			touch ../main/.git/hooks/pre-commit`))
		assert.Equal(u, "second\nfirst\n", u.succeed(u.program("git", "-C", "main", "log", "--format=%s", "tree")))
		assert.NoFileExists(u, u.path("main/.git/hooks/pre-commit"))
	})
}
