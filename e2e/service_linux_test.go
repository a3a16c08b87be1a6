package e2e

import (
	"errors"
	"net"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"howett.net/plist"

	"quoll/internal/audit"
)

// unitCommand reads ExecStart as systemd does.
func (u *user) unitCommand(text string) (words []string) {
	options, err := unit.DeserializeOptions(strings.NewReader(text))
	require.NoError(u, err)
	line := options[slices.IndexFunc(options, func(o *unit.UnitOption) bool { return o.Name == "ExecStart" })].Value
	require.NotRegexp(u, "[%$]", strings.NewReplacer("%%", "", "$$", "").Replace(line))
	for _, quoted := range regexp.MustCompile(`"[^"]*"`).FindAllString(line, -1) {
		word, err := strconv.Unquote(strings.NewReplacer("%%", "%", "$$", "$").Replace(quoted))
		require.NoError(u, err)
		words = append(words, word)
	}
	return words
}

func TestServices(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "QUOLL_HOME="+u.path("it's \"odd\" 100% $HOME <&> é\\\n"))
	u.must("create", "vm", "--memory", "256M")
	assert.Contains(t, u.quoll("service", "install", "vm").stderr, "installed for the next login")
	const name = ".config/systemd/user/quoll-vm.service"
	text := u.read(".config/systemd/user/default.target.wants/quoll-vm.service")
	assert.Equal(t, u.must("service", "show", "vm"), text)
	assert.Contains(t, text, "\nWantedBy=default.target\n")
	verify := u.program("systemd-analyze", "--user", "--man=no", "verify", u.path(name))
	verify.Env = append(slices.Clip(u.env), "XDG_RUNTIME_DIR="+u.TempDir())
	verdict := u.finish(verify)
	assert.Zero(t, verdict.status, verdict.stderr)
	assert.NotContains(t, verdict.stdout+verdict.stderr, "quoll-vm")

	var agent struct {
		Label            string
		ProgramArguments []string
		RunAtLoad        bool
	}
	_, err := plist.Unmarshal([]byte(u.must("service", "show", "vm", "--format", "launchd")), &agent)
	require.NoError(t, err)
	assert.True(t, agent.RunAtLoad)
	require.Equal(t, u.unitCommand(text), agent.ProgramArguments)

	// The test plays the service manager.
	manager, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: "@quoll-test-manager"})
	require.NoError(t, err)
	defer manager.Close()
	launch := func() *exec.Cmd {
		cmd := u.program(agent.ProgramArguments[0], agent.ProgramArguments[1:]...)
		cmd.Dir, cmd.Env = "/", []string{"NOTIFY_SOCKET=@quoll-test-manager"}
		require.NoError(t, errors.Join(cmd.Start(), manager.SetDeadline(time.Now().Add(timeout))))
		message := make([]byte, 64)
		n, err := manager.Read(message)
		require.NoError(t, err)
		require.Equal(t, "READY=1", string(message[:n]))
		return cmd
	}
	service := launch()
	u.sh("echo unsynced >/file")
	u.kill(u.inspect().Processes["supervisor"], syscall.SIGKILL)
	assert.Equal(t, 125, statusOf(service), "so it is started again")
	service = launch()
	assert.Equal(t, "unsynced\n", u.sh("cat /file"))
	u.must("stop", "vm")
	assert.Zero(t, statusOf(service), "so it is left stopped")
	assert.Len(t, u.journalled(audit.EventStart), 2)

	u.run("another home's VM of that name leaves the unit alone", func(u *user) {
		u.env = append(slices.Clip(u.env), "QUOLL_HOME="+u.path("other"))
		u.must("create", "vm")
		u.refused("is not this VM's", "service", "install", "vm")
		u.refused("has no service", "service", "uninstall", "vm")
		u.must("rm", "vm")
		assert.Equal(u, text, u.read(name))
	})
	u.must("rm", "vm")
	assert.Empty(t, describeFiles(u, u.path(".config")))
}
