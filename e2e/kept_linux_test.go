package e2e

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

func TestKeptVM(t *testing.T) {
	u := newUser(t)
	require.NoError(t, os.Remove(u.path(templates))) // So the start that wins must first save one.
	u.must("create", "vm")
	assert.Equal(t, "stopped", u.inspect().State)
	assert.Empty(t, otherProcesses(), "create boots nothing")

	var starts sync.WaitGroup
	for range 3 {
		starts.Go(func() { assert.NoError(t, u.command("start", "vm").Run()) })
	}
	starts.Wait()
	require.Len(t, u.journalled(audit.EventStart), 1)
	assert.Equal(t, "running", u.inspect().State)
	assert.Len(t, u.inspect().Processes, 6)
	assert.Contains(t, u.quoll("rm", "vm").stderr, "is running")

	// Nothing below syncs.
	u.sh("echo stop >>/root/file")
	assert.Equal(t, result{}, u.quoll("stop", "vm"))
	assert.Empty(t, otherProcesses())
	assert.Equal(t, "stopped", u.inspect().State)

	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		u.must("start", "vm")
		u.sh(fmt.Sprintf("echo %d >>/root/file", signal))
		u.kill(u.inspect().Processes["supervisor"], signal)
		u.eventually("every process has ended", func() bool { return len(otherProcesses()) == 0 })
		assert.Equal(t, "stopped", u.inspect().State)
	}
	u.must("start", "vm")
	assert.Equal(t, "stop\n15\n9\n", u.sh("cat /root/file"))

	u.kill(u.inspect().Processes["hypervisor"], syscall.SIGSTOP)
	forced := u.quoll("stop", "-f", "vm")
	assert.Zero(t, forced.status)
	assert.Contains(t, forced.stderr, "forced")
	u.must("rm", "vm")
	u.requireGoneAlready()

	for i, line := range u.events("vm") {
		assert.EqualValues(t, i+1, line.Sequence, "the journal outlives the VM, and counts on across starts")
	}
}

func TestKeptVMWithACommand(t *testing.T) {
	u := newUser(t)
	u.write("project/work/in", "text ")
	u.write("project/vm.toml", `
memory  = "512M"
share   = ["work:/work:rw"]
workdir = "/work"
env     = ["WORD=file", "OTHER=file"]
command = ["sh", "-c", "echo $(cat in) $WORD $OTHER >out; exit 5"]
`)
	u.boot("-f", "project/vm.toml", "-e", "WORD=flag")
	u.eventually("the VM has stopped by itself", func() bool { return u.inspect().State == "stopped" })
	assert.Equal(t, "text flag file\n", u.read("project/work/out"))
	assert.Equal(t, []audit.Event{{Kind: audit.EventStop, Reason: "its command exited with status 5"}},
		u.journalled(audit.EventStop))
}

func TestDaemonsAreRestarted(t *testing.T) {
	u := newUser(t)
	u.write("work/folder/file", "text")
	api := u.serve("127.0.0.1", mock.Say("answer"), "api.test")
	u.write("ca.pem", string(api.CA))
	u.storeSecret("KEY", "made-up-key")
	u.boot("--share", "work:/work", "--secret", fmt.Sprint("KEY@api.test:", api.Port),
		"--resolve", "api.test=127.0.0.1", "--ca", "ca.pem")
	work := fmt.Sprintf(`cat /work/folder/file; wget -qO- --header "X-Api-Key: $KEY" https://api.test:%d`, api.Port)
	require.Equal(t, "textanswer", u.sh(work))

	for role, others := range map[string][]string{"fsd": nil, "netd": {"credd"}, "credd": {"netd"}} {
		before := u.inspect().Processes
		u.kill(before[role], syscall.SIGKILL)
		u.eventually(role+" serves again", func() bool {
			return u.inspect().Processes[role] != before[role] && u.try(work).stdout == "textanswer"
		})
		var replaced []string
		for name, pid := range u.inspect().Processes {
			if pid != before[name] {
				replaced = append(replaced, name)
			}
		}
		assert.ElementsMatch(t, append(others, role), replaced)
	}
	assert.Len(t, u.journalled(audit.EventRestart), 3)
	u.requireJailed(u.inspect())
}
