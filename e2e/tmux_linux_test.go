package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
)

// terminal is a shell in a tmux of the test's own.
type terminal struct {
	*user
	socket string
}

func (u *user) openTerminal(folder string) terminal {
	scratch, err := os.MkdirTemp("", "tmux") // A socket's name must be short.
	require.NoError(u, err)
	t := terminal{u, scratch + "/socket"}
	t.tmux("new-session", "-d", "-x", "120", "-y", "40", "-c", u.path(folder),
		"sh", "-c", `PATH=$0:$PATH PS1='host> ' exec sh`, filepath.Dir(quollPath()))
	u.Cleanup(func() {
		t.tmux("kill-server")
		_ = os.RemoveAll(scratch)
	})
	t.await("host>")
	return t
}

func (t terminal) tmux(args ...string) string {
	t.Helper()
	return t.succeed(t.program("tmux", append([]string{"-u", "-f", os.DevNull, "-S", t.socket}, args...)...))
}

func (t terminal) enter(line string) {
	t.tmux("send-keys", "-l", line)
	t.press("Enter")
}

func (t terminal) press(key string) { t.tmux("send-keys", key) }

func (t terminal) screen() string { return t.tmux("capture-pane", "-p", "-J") }

// await returns once the screen matches.
func (t terminal) await(pattern string) {
	t.Helper()
	wanted, screen := regexp.MustCompile(pattern), ""
	for deadline := time.Now().Add(timeout); !wanted.MatchString(screen); screen = t.screen() {
		require.True(t, time.Now().Before(deadline), "still waiting for %s on:\n%s", pattern, screen)
		time.Sleep(100 * time.Millisecond)
	}
}

// modes are those of tmux and of the kernel's terminal.
func (t terminal) modes() string {
	tty := strings.TrimSpace(t.tmux("display", "-p", "#{pane_tty}"))
	const format = "alternate #{alternate_on} cursor #{cursor_flag} mouse #{mouse_any_flag} " +
		"keys #{keypad_cursor_flag} top #{scroll_region_upper}"
	return t.tmux("display", "-p", format) +
		t.succeed(t.program("stty", "-g", "-F", tty))
}

// requireRestoredAfterLoss kills the VM in which the terminal's agent runs.
func (t terminal) requireRestoredAfterLoss(name, modes string) {
	t.Helper()
	require.NotEqual(t, modes, t.modes())
	t.kill(decode[vmStatus](t.user, t.must("inspect", "--json", name)).Processes["hypervisor"], syscall.SIGKILL)
	t.await(`(?s)the VM was lost.*host>`)
	require.Equal(t, modes, t.modes())
	t.enter("echo status $?")
	t.await("status 125")
}
