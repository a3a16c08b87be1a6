//go:build rig

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
	"quoll/internal/vmdir"
)

func TestRigHost(t *testing.T) {
	require.True(t, inRig(), "run it with ./task rig")
	u := newUser(t)
	doctor := u.must("doctor")
	versions := regexp.MustCompile(`(kernel|qemu|cloud-hypervisor|landlock): .*`).FindAllString(doctor, -1)
	t.Log(strings.Join(versions, "; "))
	assert.Regexp(t, `ok +yama: kernel.yama.ptrace_scope is 1`, doctor)
	assert.Regexp(t, `ok +kvm`, doctor)
	assert.Equal(t, "active\n", u.succeed(u.program("loginctl", "show-user", "dev", "--value", "-p", "State")))
}

// TestRigLimits starts a VM from a login session, which other processes share.
func TestRigLimits(t *testing.T) {
	require.True(t, inRig(), "run it with ./task rig")
	u := newUser(t)
	u.env = append(u.env, "XDG_RUNTIME_DIR="+os.Getenv("XDG_RUNTIME_DIR"))
	u.boot("--memory", "256M", "--cpus", "1", "--accel", "kvm")
	vm := u.inspect()
	for role, mebibytes := range map[string]int{"vmmd": 256, "netd": 2048} {
		membership, err := os.ReadFile(fmt.Sprint("/proc/", vm.Processes[role], "/cgroup"))
		require.NoError(t, err)
		require.Regexp(t, `/user@\d+\.service/.*quoll-\w+\.scope/`, string(membership), u.journalled(audit.EventStart))
		limit, err := os.ReadFile("/sys/fs/cgroup" + strings.TrimSpace(string(membership[3:])) + "/memory.max")
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintln(mebibytes<<20), string(limit), role)
	}
	u.must("policy", "verify", "vm")
}

func TestRigNFS(t *testing.T) {
	require.True(t, inRig(), "run it with ./task rig")
	u := newAgentUser(t)
	require.Equal(t, "nfs\n", u.succeed(u.program("stat", "-f", "-c", "%T", u.path("project"))))
	u.storeSecret("SHELL_KEY", "made-up-key")
	u.write("project/old/file", "moved\n")
	small := []string{"--memory", "256M", "--cpus", "1", "--accel", "kvm", "--image", "base"}

	u.run("an agent works in review mode", func(u *user) {
		u.succeed(u.agent("echo second >>notes.txt; echo made >new; mv old moved", small...))
		assert.Equal(u, "first\n", u.read("project/notes.txt"))
		assert.Contains(u, u.must("diff", "shell-project"), "+second\n")
		u.must("apply", "--yes", "shell-project")
		assert.Equal(u, "first\nsecond\nmade\nmoved\n", u.hostSh("project", "cat notes.txt new moved/file"))
		assert.Equal(u, "moved\nnew\nnotes.txt\n", u.hostSh("project", "ls -A"))
	})
	u.run("a VM is updated, asks, and holds its disk and volume", func(u *user) {
		witness := u.serve("127.0.0.1", mock.Say("reached"))
		u.must("volume", "create", "data", "--size", "16M")
		u.boot(append(small, "--volume", "data:/data")...)
		u.must("update", "vm", "--ask")
		target := fmt.Sprint("host:", witness.Port)
		end := u.startUntilAsked(fmt.Sprint("wget -qO- http://host.quoll.internal:", witness.Port), target)
		u.must("approve", "vm", target, "once")
		assert.Equal(u, "reached", end().stdout)
		u.must("policy", "verify", "vm")
		u.refused("is in use by vm",
			slices.Concat([]string{"run", "--volume", "data:/data"}, small, []string{"--", "true"})...)
		u.must("rm", "-f", "vm")
		u.must("volume", "rm", "data")
	})
}

func TestRigService(t *testing.T) {
	require.True(t, inRig(), "run it with ./task rig")
	u := newUser(t)
	u.must("create", "vm", "--memory", "256M", "--cpus", "1", "--accel", "kvm", "--share", u.TempDir()+":/work:rw")
	// The user's own manager looks in the real home, which is new in each run of the rig.
	u.env = append(u.env, "XDG_CONFIG_HOME="+os.Getenv("HOME")+"/.config",
		"XDG_RUNTIME_DIR="+os.Getenv("XDG_RUNTIME_DIR"))
	systemctl := func(args ...string) string {
		args = slices.Concat([]string{"--user"}, args, []string{"quoll-vm"})
		return strings.TrimSpace(u.succeed(u.program("systemctl", args...)))
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(u.finish(u.program("journalctl", "--user", "-n", "30")))
		}
	})
	u.must("service", "install", "vm")
	assert.Equal(t, "enabled active", systemctl("is-enabled")+" "+systemctl("is-active"))
	limited := func() {
		vm := u.inspect()
		require.Equal(t, "running", vm.State)
		overhead := 1536
		if *hypervisor == "cloud-hypervisor" {
			overhead = 512
		}
		for role, mebibytes := range map[string]int{"netd": 2048, "hypervisor": 256 + overhead} {
			membership, _ := os.ReadFile(fmt.Sprint("/proc/", vm.Processes[role], "/cgroup"))
			assert.Contains(t, string(membership), "/quoll-vm.service/")
			limit, _ := os.ReadFile("/sys/fs/cgroup" + strings.TrimSpace(string(membership[3:])) + "/memory.max")
			assert.Equal(t, fmt.Sprintln(mebibytes<<20), string(limit), role)
		}
		u.must("policy", "verify", "vm")
		if _, err := os.Stat("/etc/apparmor.d/abi/4.0"); err == nil {
			profile, _ := os.ReadFile(fmt.Sprint("/proc/", vm.Processes["netd"], "/attr/apparmor/current"))
			assert.Equal(t, "quoll (unconfined)\n", string(profile))
		}
	}
	limited()

	u.sh("echo one >/file; echo shared >/work/file")
	u.kill(u.inspect().Processes["supervisor"], syscall.SIGKILL)
	u.eventually("it is back", func() bool {
		return len(u.journalled(audit.EventStart)) == 2 && systemctl("show", "--value", "-p", "SubState") == "running"
	})
	limited()
	u.sh("echo two >>/file")
	systemctl("stop")
	assert.Equal(t, "success", systemctl("show", "--value", "-p", "Result"))
	assert.Empty(t, otherProcesses())
	systemctl("start")
	assert.Equal(t, "one\ntwo\nshared\n", u.sh("cat /file /work/file"))

	// To a guest, this is how the host's sleep looks.
	u.succeed(u.program("/usr/local/bin/set-date", "-s", "+1 day"))
	onTime := false
	for try := 0; try < 5 && !onTime; try++ { // Too few for the check of each minute to be what mends it.
		time.Sleep(time.Second)
		before, guest := time.Now().Unix(), u.parseInt(u.sh("date +%s"))
		onTime = guest >= before-1 && guest <= time.Now().Unix()+1
	}
	assert.True(t, onTime)

	u.must("service", "uninstall", "vm")
	sent := u.succeed(u.program("journalctl", "--user", "-o", "cat", "QUOLL_VM=vm", "QUOLL_EVENT=start"))
	assert.Equal(t, 3, strings.Count(sent, u.events("vm")[0].VMID))
	assert.Equal(t, "it was stopped", u.inspect().Reason)
}

// TestRigEndings has each hypervisor tell the ways in which a guest ends apart.
func TestRigEndings(t *testing.T) {
	require.True(t, inRig(), "run it with ./task rig")
	u := newUser(t)
	u.must("create", "vm", "--memory", "256M", "--cpus", "2", "--accel", "kvm")
	reasons := map[string]string{
		"reboot":                      "the guest rebooted",
		"echo c >/proc/sysrq-trigger": "kernel panicked",
		"poweroff":                    "powered itself off",
	}
	for script, reason := range reasons {
		u.must("start", "vm")
		vm := u.inspect()
		u.try("head -c 32m /dev/zero >/large; sync; rm /large; sync; " + script)
		assert.Contains(t, u.awaitEnd(vm).Reason, reason)
	}
}

func TestRigASecondConnectionToAWireIsRefused(t *testing.T) {
	require.True(t, inRig(), "run it with ./task rig")
	u := newUser(t)
	u.write("work/file", "text")
	u.boot("--memory", "256M", "--cpus", "1", "--hypervisor", "cloud-hypervisor", "--share", "work:/work")
	u.must("cp", "/mnt/probe", "vm:/bin/probe")
	for port := 1; port <= 3; port++ {
		assert.Contains(t, u.try(fmt.Sprint("probe vsock ", port)).stderr, "reset")
		assert.Equal(t, fmt.Sprint("the local socket wire_", port), u.journalled(audit.EventDeny)[port-1].Target)
	}
	assert.Equal(t, "text", u.sh("cat /work/file"))
	for _, path := range u.vmFiles() {
		info, err := os.Lstat(path)
		assert.True(t, err == nil && info.Mode()&os.ModeSocket == 0 || filepath.Base(path) == vmdir.SocketName, path)
	}
}
