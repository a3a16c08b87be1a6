package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
)

func TestTop(t *testing.T) {
	u := newUser(t)
	assert.Contains(t, u.quoll("top").stderr, "needs a terminal")
	screen := u.openTerminal(".")
	modes := screen.modes()
	screen.enter("quoll top")
	screen.await("There is no VM")
	screen.press("Down")

	flags := u.modelFlags(mock.Model{Script: "make \x1b]0;title\a[red]test"})
	u.serve("203.0.113.1:80", mock.Say("the page"))
	u.resolver(map[string]string{"www.test.": "203.0.113.1"})
	u.write("project/notes", "first\n")
	u.must("create", "idle")
	u.boot(append(flags, "--share", u.path("project")+":/project:review", "--token-budget", "2M",
		"--ask", "--ask-timeout", "2m", "-t", "--", "sh")...)
	u.sh(askModel("/v1/messages") + "echo second >>/project/notes")
	awaitRefusal := u.startUntilAsked("wget -qO- http://203.0.113.1:25", "203.0.113.1:25")
	screen.await(`idle +stopped.*\nvm +running +1 +\d+% +\d+M +\d+/2M +~/project +changes in review`)
	screen.press("Down")
	screen.await(`tool +Bash make \\x1b\]0;title\\a\[red\]test`)

	u.run("a question is answered, and a denial shown", func(u *user) {
		screen.tmux("send-keys", "a")
		screen.await("N never: vm wants to reach 203.0.113.1:25")
		end := u.startUntilAsked("wget -qO- http://www.test", "www.test:80")
		screen.await(`asks +www.test:80`)
		screen.press("n") // It is for the question that was shown, though another has come since.
		screen.await(`(?s)denied .* 203.0.113.1:25.*answered no`)
		assert.NotZero(u, awaitRefusal().status)
		require.Equal(u, []question{{"www.test:80"}}, u.questions())
		screen.await(`vm +running +1 +1 `)
		screen.tmux("send-keys", "a", "o")
		assert.Equal(u, "the page", end().stdout)
	})
	u.run("a diff is read", func(*user) {
		screen.press("d")
		screen.await(`(?s)\+second.*Press Enter`)
		screen.press("Enter")
		screen.await("NAME +STATE")
	})
	u.run("the command is attached to, and left", func(*user) {
		screen.press("Enter")
		screen.await(`# `)
		screen.enter("echo in $(hostname)")
		screen.await("in vm")
		screen.tmux("send-keys", "C-p", "C-q")
		screen.await("NAME +STATE")
	})
	u.run("the same is there as JSON", func(u *user) {
		rows := decode[[]struct {
			Name        string
			Tokens      int64
			MemoryBytes int64 `json:"memory_bytes"`
		}](u, u.must("top", "--json"))
		require.Len(u, rows, 2)
		assert.Equal(u, u.used("vm").Spent(), rows[1].Tokens)
		assert.Greater(u, rows[1].MemoryBytes, int64(10<<20))
	})
	screen.tmux("send-keys", "s", "n", "s")
	screen.await(`Stop vm\?`)
	assert.Equal(t, "running", u.inspect().State)
	screen.press("y")
	screen.await(`vm +stopped`)
	screen.press("q")
	screen.await(`host> *\n*$`)
	assert.Equal(t, modes, screen.modes())
}
