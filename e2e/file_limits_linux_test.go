package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// bash runs a script in which $0 is quoll, with too little memory to read a device for long.
func (u *user) bash(script string) result {
	return u.finish(u.program("bash", "-c", "ulimit -d 1000000; "+script, quollPath()))
}

func TestEveryFileHasALimit(t *testing.T) {
	u := newUser(t)
	var keys strings.Builder
	for i := range 60_000 {
		fmt.Fprintf(&keys, "k%d = 1\n", i)
	}
	u.write("project/quoll.toml", keys.String())
	u.write("cas.toml", "ca = ["+strings.Repeat("'ca.pem',", 33)+"]")
	require.NoError(t, syscall.Mkfifo(u.path("fifo"), 0o600))
	const tooManyKeys = "quoll.toml:10001: the file has more than 10000 keys and list items"
	for script, want := range map[string]string{
		`exec "$0" create vm -f /dev/zero`:                   "/dev/zero is larger than 1 MiB",
		`exec "$0" create vm -f <(yes '# more')`:             "is larger than 1 MiB",
		`exec "$0" create vm -f fifo`:                        "nothing opened fifo for writing",
		`exec "$0" create vm -f cas.toml`:                    "name at most 32 files",
		`exec "$0" create vm --ca /dev/zero`:                 "/dev/zero is larger than 8 MiB",
		`exec "$0" policy check /dev/zero`:                   "/dev/zero is larger than 1 MiB",
		`exec "$0" image import fifo name`:                   "nothing opened fifo for writing",
		`cd project; exec "$0" agent claude`:                 tooManyKeys,
		`ln -s /dev/zero .npmrc; "$0" create v --allow @npm`: ".npmrc is larger than 1 MiB",
	} {
		r := u.bash(script)
		assert.Equal(t, 125, r.status, script)
		assert.Contains(t, r.stderr[:min(len(r.stderr), 500)], want, script)
	}
	require.Zero(t, u.bash(`exec "$0" create vm -f /dev/null -f <(echo 'allow = ["piped.example"]')`).status)
	assert.Contains(t, u.must("inspect", "vm"), "piped.example")
}

func TestCtrlCEndsTheWaitForAPipe(t *testing.T) {
	u := newUser(t)
	u.write("project/file", "")
	require.NoError(t, syscall.Mkfifo(u.path("fifo"), 0o600))
	commands := [][]string{{"run", "-f", u.path("fifo"), "--", "true"}, {"agent", "claude", "-f", u.path("fifo")}}
	for _, args := range commands {
		cmd := u.command(args...)
		cmd.Dir = u.path("project")
		require.NoError(t, cmd.Start())
		writer, err := os.OpenFile(u.path("fifo"), os.O_WRONLY, 0)
		require.NoError(t, err)
		_, err = writer.WriteString(strings.Repeat("# more than the pipe holds, so quoll is reading\n", 4000))
		require.NoError(t, err)
		u.kill(cmd.Process.Pid, syscall.SIGINT)
		assert.Equal(t, 130, statusOf(cmd), args)
		require.NoError(t, writer.Close())
	}
}
