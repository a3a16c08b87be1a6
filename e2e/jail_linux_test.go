package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/internal/testbed/mock"
	"quoll/internal/testbed/sealed"
)

var jailed = []string{"vmmd", "hypervisor", "netd", "fsd", "credd"}

func TestMachine(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "CANARY=from-the-caller")
	u.write("work/file", "")
	u.write("decoy", "")
	u.must("create", "vm", "--share", "work:/work:rw", "--cpus", "2", "--memory", "512M")
	// A descriptor that the caller leaks must go no further.
	decoy, err := os.Open(u.path("decoy"))
	require.NoError(t, err)
	defer decoy.Close()
	start := u.command("start", "vm")
	start.ExtraFiles = append(make([]*os.File, 300), decoy)
	u.succeed(start)
	vm := u.inspect()

	u.run("the CPU offers no virtualization", func(u *user) {
		flags := u.sh("grep ^flags /proc/cpuinfo")
		assert.Equal(u, 2, strings.Count(flags, " sse2 "), "one line of flags for each CPU")
		assert.NotRegexp(u, `\b(vmx|svm)\b`, flags)
	})
	u.run("it has the memory asked for", func(u *user) {
		assert.Regexp(u, `MemTotal: +4\d{5} kB`, u.sh("head -1 /proc/meminfo"))
	})
	u.run("every thread is jailed", func(u *user) { u.requireJailed(vm) })
	u.run("nothing is inherited", func(u *user) {
		for _, role := range []string{"vmmd", "hypervisor", "netd", "fsd"} {
			environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", vm.Processes[role]))
			require.NoError(u, err)
			assert.Empty(u, environ, role)
			fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", vm.Processes[role]))
			require.NotEmpty(u, fds)
			for _, fd := range fds {
				target, _ := os.Readlink(fd)
				assert.NotRegexp(u, `decoy|seccomp|/vms/vm$|journals`, target, role)
			}
		}
		assert.NotContains(u, u.sh("env"), "CANARY")
	})
	u.run("the holders of keys cannot be read", func(u *user) {
		for _, role := range []string{"supervisor", "credd"} {
			_, err := os.Open(fmt.Sprintf("/proc/%d/mem", vm.Processes[role]))
			assert.ErrorIs(u, err, os.ErrPermission, role)
		}
	})
	u.run("jails have an empty root and network", func(u *user) {
		ours, _ := os.Readlink("/proc/self/ns/net")
		for _, role := range []string{"vmmd", "hypervisor", "netd", "fsd"} {
			theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", vm.Processes[role]))
			require.NoError(u, err)
			assert.NotEqual(u, ours, theirs, role)
			root := fmt.Sprintf("/proc/%d/root", vm.Processes[role])
			assert.DirExists(u, root+"/.")
			assert.NoFileExists(u, root+u.path("decoy"), role)
		}
	})
	u.run("the control socket is the one named socket, and private", func(u *user) {
		var sockets []string
		for _, path := range u.vmFiles() {
			if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeSocket != 0 {
				sockets = append(sockets, fmt.Sprintf("%s %o", info.Name(), info.Mode().Perm()))
			}
		}
		assert.Equal(u, []string{"control.sock 600"}, sockets)
	})
}

func (u *user) requireJailed(vm vmStatus) {
	u.Helper()
	assert.Greater(u, seccompFilters(u, vm.Processes["supervisor"]), seccompFilters(u, os.Getpid()))
	want := map[string]string{
		"Seccomp":    "2",
		"NoNewPrivs": "1",
		"CapInh":     "0+",
		"CapPrm":     "0+",
		"CapEff":     "0+",
		"CapAmb":     "0+",
	}
	for _, role := range append([]string{"supervisor"}, jailed...) {
		// The supervisor's deny-list, and then the process's own filter.
		if role != "supervisor" {
			want["Seccomp_filters"] = fmt.Sprint(seccompFilters(u, vm.Processes["supervisor"]) + 1)
		}
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", vm.Processes[role]))
		require.Greater(u, len(threads), 1, role)
		for _, thread := range threads {
			status, err := os.ReadFile(thread)
			if err != nil {
				continue // One of QEMU's workers has finished.
			}
			for field, value := range want {
				assert.Regexp(u, `(?m)^`+field+`:\s+`+value+`$`, string(status), "%s in %s", field, role)
			}
		}
	}
}

func seccompFilters(u *user, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(u, err)
	return decode[int](u, string(regexp.MustCompile(`Seccomp_filters:\s+(\d+)`).FindSubmatch(status)[1]))
}

// quollOnHost runs quoll on one of the restrictedHosts.
func (u *user) quollOnHost(host string, args ...string) result {
	cmd := u.program(filepath.Join(sandbox, "test"), append([]string{host, quollPath()}, args...)...)
	if host == "namespaces-denied" {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
		sealed.AsSelfInUserNamespace(cmd.SysProcAttr, unix.CAP_SYS_RESOURCE)
	}
	return u.finish(cmd)
}

func TestHostsWithoutNamespaces(t *testing.T) {
	for host := range restrictedHosts {
		t.Run(host, func(t *testing.T) {
			u := newUser(t)
			u.write("work/in", "text")
			server := u.serve("127.0.0.1", mock.Say("answer"))
			u.must("create", "vm", "--share", "work:/work:rw", "--allow", fmt.Sprint("host:", server.Port))
			started := u.quollOnHost(host, "start", "vm")
			require.Zero(t, started.status, started.stderr)
			assert.Contains(t, started.stderr, "does not allow namespaces")
			assert.Contains(t, u.journalled("start")[0].Reason, "does not allow namespaces")

			vm := u.inspect()
			for _, role := range jailed {
				assert.Empty(t, vm.Jails[role].Namespaces, role)
			}
			u.requireJailed(vm)
			u.must("policy", "verify", "vm")
			u.sh(fmt.Sprintf("cd /work; cat in >out; wget -qO- http://host.quoll.internal:%d >>out", server.Port))
			assert.Equal(t, "textanswer", u.read("work/out"))

			doctor := u.quollOnHost(host, "doctor")
			assert.Zero(t, doctor.status)
			assert.Regexp(t, `warn +namespaces: .*\n +remedy: `, doctor.stdout)
			assert.Contains(t, doctor.stdout,
				"vm vm: its processes match their policies, with seccomp, Landlock, no namespaces")

			u.must("stop", "-f", "vm")
			u.setLimits("[require]\nlayers = ['namespaces']")
			refused := u.quollOnHost(host, "start", "vm")
			assert.Equal(t, 125, refused.status)
			assert.Contains(t, refused.stderr, "limits.toml requires them")
			assert.Equal(t, 1, u.quollOnHost(host, "doctor").status)
		})
	}
}
