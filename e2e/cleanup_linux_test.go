package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// requireGoneAlready does not wait: `quoll run` returns only when its VM has gone.
func (u *user) requireGoneAlready() {
	u.Helper()
	require.Empty(u, otherProcesses())
	require.Empty(u, u.vmFiles())
}

// startBooting starts `quoll run` in a process group of its own, and returns once it has a hypervisor.
func (u *user) startBooting() *exec.Cmd {
	cmd := u.command("run", "--name", "vm", "--", "sh", "-c", "echo ready; sleep 1000")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(u, cmd.Start())
	u.eventually("a hypervisor", func() bool { return slices.Contains(otherProcesses(), "qemu-system-x86_64") })
	return cmd
}

func (u *user) startRunning() (*exec.Cmd, vmStatus) {
	cmd := u.command("run", "--name", "vm", "--", "sh", "-c", "echo ready; sleep 1000")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	u.background(cmd)
	require.Len(u, otherProcesses(), 7, "quoll and the VM's six")
	require.NotEmpty(u, u.vmFiles())
	return cmd, u.inspect()
}

func TestRunLeavesNothing(t *testing.T) {
	u := newUser(t)
	u.run("after exit", func(u *user) {
		u.must("run", "--", "sh", "-c", "sleep 1000 &")
		u.requireGoneAlready()
	})
	for name, start := range map[string]func(*user) *exec.Cmd{
		"while booting": (*user).startBooting,
		"while running": func(u *user) *exec.Cmd {
			cmd, _ := u.startRunning()
			return cmd
		},
	} {
		u.run("after Ctrl-C "+name, func(u *user) {
			cmd := start(u)
			require.NoError(u, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
			assert.Equal(u, 130, statusOf(cmd))
			u.requireGoneAlready()
		})
		u.run("after SIGKILL "+name, func(u *user) {
			cmd := start(u)
			u.kill(cmd.Process.Pid, syscall.SIGKILL)
			statusOf(cmd)
			u.requireNothingLeft()
		})
	}
	u.run("after Ctrl-C three times at a frozen guest", func(u *user) {
		cmd, vm := u.startRunning()
		u.kill(vm.Processes["hypervisor"], syscall.SIGSTOP)
		u.eventually("quoll gives up", func() bool {
			_ = cmd.Process.Signal(syscall.SIGINT)
			return !slices.Contains(otherProcesses(), "quoll")
		})
		assert.Equal(u, 130, statusOf(cmd))
		u.requireGoneAlready()
	})
	u.run("after SIGKILL of quoll, the supervisor and vmmd at once", func(u *user) {
		cmd, vm := u.startRunning()
		// Stopped first, so that none can clean up after another, nor the hypervisor leave by itself.
		pids := []int{cmd.Process.Pid, vm.Processes["supervisor"], vm.Processes["vmmd"]}
		for _, pid := range append(pids, vm.Processes["hypervisor"]) {
			u.kill(pid, syscall.SIGSTOP)
		}
		for _, pid := range slices.Backward(pids) {
			u.kill(pid, syscall.SIGKILL)
		}
		statusOf(cmd)
		u.eventually("no process", func() bool { return len(otherProcesses()) == 0 })
		assert.Equal(u, "[]\n", u.must("ls", "--json"))
		u.requireGoneAlready()
	})
}

func TestFailedStartLeavesNothing(t *testing.T) {
	u := newUser(t)
	fails := func(u *user, cmd *exec.Cmd, message string) {
		r := u.finish(cmd)
		assert.Equal(u, 125, r.status)
		assert.Contains(u, r.stderr, message)
		assert.Empty(u, r.stdout)
		u.requireGoneAlready()
	}
	u.run("a secret with no value", func(u *user) {
		fails(u, u.command("run", "--secret", "KEY@api.test"), "KEY has no value")
	})
	u.run("a user that the image lacks", func(u *user) {
		fails(u, u.command("run", "-u", "nosuch"), `no user "nosuch"`)
	})

	// Each part of the installation in turn is replaced with text.
	for part, message := range map[string]string{
		"libexec/quoll/quoll-launcher":   "cannot start the supervisor",
		"libexec/quoll/quoll-supervisor": "cannot start the supervisor",
		"libexec/quoll/quoll-vmmd":       "cannot start vmmd",
		"libexec/quoll/quoll-fsd":        "cannot start fsd",
		"libexec/quoll/quoll-netd":       "cannot start netd",
		"libexec/quoll/quoll-credd":      "cannot start credd",
		"share/quoll/kernel/vmlinux":     "qemu",
		"share/quoll/kernel/initramfs":   "did not boot",
		"share/quoll/base.img":           "mounting /image",
	} {
		u.run("a damaged "+filepath.Base(part), func(u *user) {
			prefix := filepath.Join(u.TempDir(), "prefix")
			u.succeed(u.program("cp", "-r", filepath.Join(sandbox, "prefix"), prefix))
			require.NoError(u, os.WriteFile(filepath.Join(prefix, part), []byte(strings.Repeat("damaged\n", 64)), 0))
			fails(u, u.program(filepath.Join(prefix, "bin/quoll"), "run", "--", "true"), message)
		})
	}
}
