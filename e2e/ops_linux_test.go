package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

// setLimits writes the machine's limits, in the tests' own /etc.
func (u *user) setLimits(text string) {
	const path = "/etc/quoll/limits.toml"
	require.NoError(u, os.WriteFile(path, []byte(text), 0o644))
	u.Cleanup(func() { _ = os.Remove(path) })
}

func (u *user) refused(message string, args ...string) {
	u.Helper()
	r := u.quoll(args...)
	assert.Equal(u, 125, r.status, args)
	assert.Contains(u, r.stderr, message, args)
}

func TestLimitsApplyWhereverASettingComesFrom(t *testing.T) {
	u := newUser(t)
	u.write("src/file", "")
	u.write("private/file", "")
	u.write("vm.toml", "allow = ['b.test']")
	require.NoError(t, os.Symlink("../private", u.path("src/link")))
	ours, theirs := u.serve("127.0.0.1", nil, "a.test"), u.serve("127.0.0.1", nil, "a.test")
	u.write("ours.pem", string(ours.CA))
	u.write("both.pem", string(ours.CA)+string(theirs.CA))
	u.must("create", "older", "--allow", "b.test")

	u.setLimits(fmt.Sprintf("[cap]\nallow = ['a.test']\nshare = [%q]\nca = [%q]\nmemory = '512M'", u.path("src"),
		u.path("ours.pem")))
	const line2 = "/etc/quoll/limits.toml:2 does not allow "
	u.refused(line2+"--allow b.test", "run", "--allow", "b.test")
	u.refused(line2+"--allow b.test", "create", "vm", "-f", "vm.toml")
	u.refused(line2+"--allow b.test", "start", "older")
	u.refused(line2+"--secret KEY@b.test", "run", "--secret", "KEY@b.test")
	u.refused("limits.toml:3", "run", "--share", "src:rw")
	u.refused("limits.toml:3", "run", "--share", "src/link")
	u.refused("limits.toml:4", "run", "--ca", "both.pem")
	u.must("create", "vm", "--allow", "a.test", "--share", "src", "--ca", "ours.pem")
	assert.Contains(t, u.must("inspect", "vm"), "512M of memory")

	u.setLimits("[require]\nlayers = ['namespaces']\nlandlock_abi = 99")
	u.refused("limits.toml requires 99", "start", "vm")

	u.setLimits("[cap]\n\nalow = []")
	commands := [][]string{
		{"run"},
		{"start", "vm"},
		{"exec", "vm", "true"},
		{"ls"},
		{"image", "import", "-", "x"},
		{"policy", "show"},
	}
	for _, args := range commands {
		u.refused("/etc/quoll/limits.toml:3: unknown key", args...)
	}
	assert.Equal(t, 1, u.quoll("doctor").status)
	assert.Empty(t, otherProcesses())
}

func TestTighteningAndVerifying(t *testing.T) {
	u := newUser(t)
	u.write("work/file", "")
	witness := u.serve("127.0.0.1", mock.Say("reached"))
	u.setLimits(`
[[tighten]]
policy = "fsd"
calls  = ["mkdirat"]
why    = "To see a process killed."

[[tighten]]
policy  = "netd"
connect = ["floor"]
why     = "To see the supervisor refuse what netd allows."
`)
	assert.NotContains(t, u.must("policy", "show", "fsd"), "mkdirat")
	u.boot("--share", "work:/work:rw", "--allow", fmt.Sprint("host:", witness.Port))

	u.run("an unlisted call is reported with the process, the call and the file", func(u *user) {
		assert.NotZero(u, u.try("mkdir /work/new").status)
		assert.NoDirExists(u, u.path("work/new"))
		violations := u.journalled(audit.EventViolation)
		require.Len(u, violations, 1)
		assert.Contains(u, violations[0].Reason,
			"fsd was killed for the system call mkdirat, which policies/jails/fsd.toml "+
				"(as tightened at /etc/quoll/limits.toml:2)")
		u.eventually("fsd is back", func() bool { return u.try("ls /work").stdout == "file\n" })
	})
	u.run("the supervisor refuses what its policy does", func(u *user) {
		assert.NotZero(u, u.try(fetch("host.quoll.internal", witness.Port)).status)
		assert.Zero(u, witness.Connections())
		assert.Contains(u, u.journalled(audit.EventDeny),
			audit.Event{
				Kind:   "deny",
				Target: fmt.Sprint("127.0.0.1:", witness.Port),
				Reason: "the supervisor refused to connect netd",
			})
	})
	u.run("verify passes, and names what it cannot see", func(u *user) {
		assert.Regexp(u, `credd +\d+ +matches its policy\n +/proc does not show .*its environment`,
			u.must("policy", "verify", "vm"))
	})
	u.run("doctor has three walls, and --strict fails on a warning", func(u *user) {
		assert.Regexp(u, fmt.Sprintf(`(?s)^HOST\n.*\nJAIL\n.*\nREACH\n.*can connect to host:%d;`, witness.Port),
			u.must("doctor"))
		u.setLimits("[cap]\nallow = []")
		assert.Contains(u, u.must("doctor"), "it keeps that until it is stopped")
		assert.Equal(u, 1, u.quoll("doctor", "--strict").status)
	})
	u.run("verify fails once the policy is another", func(u *user) {
		r := u.quoll("policy", "verify", "--all", "--json")
		assert.Equal(u, 1, r.status)
		var differing []string
		for _, p := range decode[[]struct {
			Processes []struct {
				Process     string
				Differences []string
			}
		}](u, r.stdout)[0].Processes {
			if len(p.Differences) > 0 {
				differing = append(differing, p.Process)
			}
		}
		assert.Equal(u, []string{"netd", "fsd"}, differing)
	})
}

// A guest stands in for the hosts that this machine is not: it has Yama and cgroup v2, and we are
// its root. The jail under test is that of `image import`, which needs no VM of its own.
func TestHostsWithYamaAndCgroups(t *testing.T) {
	u := newUser(t)
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	u.boot("--image", "debian", "--share", filepath.Join(sandbox, "prefix")+":/shared")
	u.sh(`mkdir -p /opt/quoll /etc/quoll
		cp -r /shared/bin /shared/libexec /opt/quoll
		ln -s /shared/share /opt/quoll
		tar -cf /root.tar -C / etc/passwd`)
	const quoll, importing = "QUOLL_HOME=/tmp/home /opt/quoll/bin/quoll ", "image import /root.tar small"
	asUser := func(u *user, script string) result {
		return u.quoll("exec", "-u", "1000:1000", "vm", "sh", "-c", script)
	}
	type finding struct{ Check, Level string }
	examine := func(u *user) []finding { return decode[[]finding](u, asUser(u, quoll+"doctor --json").stdout) }

	u.run("without a cgroup of its own, a jail has no limits unless they are required", func(u *user) {
		assert.Contains(u, examine(u), finding{"cgroups", "warn"})
		u.sh(`printf '[require]\nlayers = ["cgroups"]' >/etc/quoll/limits.toml`)
		assert.Contains(u, asUser(u, quoll+importing).stderr, "requires cgroup limits")
	})
	u.run("in a delegated cgroup, the limits are set and hold", func(u *user) {
		delegated := func(name string) result {
			return u.try(fmt.Sprintf(`cd /sys/fs/cgroup
				echo +memory +pids >cgroup.subtree_control
				mkdir %s
				chown -R 1000 %[1]s
				echo $$ >%[1]s/cgroup.procs
				export QUOLL_HOME=/tmp/home
				exec chroot --userspec=1000:1000 / /opt/quoll/bin/quoll `+importing, name))
		}
		require.Equal(u, result{}, delegated("roomy"))
		assert.Equal(u, "4294967296\n256\n", u.sh("cd /sys/fs/cgroup/roomy/quoll-*/fsd-image; cat memory.max pids.max"))

		u.sh(`printf '\n[[tighten]]\npolicy = "fsd-image"\nmemory_mib = 1\nwhy = "x"' >>/etc/quoll/limits.toml`)
		assert.Equal(u, 125, delegated("tight").status)
		assert.Regexp(u, `oom_kill [1-9]`,
			u.sh("cat /sys/fs/cgroup/tight/quoll-*/fsd-image/memory.events; rm /etc/quoll/limits.toml"))
	})
	for scope := range 4 {
		u.run(fmt.Sprint("ptrace_scope ", scope), func(u *user) {
			u.sh(fmt.Sprintf("echo %d >/proc/sys/kernel/yama/ptrace_scope", scope))
			// At 2 a user namespace gives its maker the capability that Yama asks for, so go without.
			if scope == 2 {
				u.sh("echo 0 >/proc/sys/user/max_user_namespaces")
			}
			r := asUser(u, quoll+importing)
			assert.Equal(u, scope >= 2, slices.Contains(examine(u), finding{"yama", "fail"}))
			if scope < 2 {
				assert.Equal(u, result{}, r)
			} else {
				assert.Equal(u, 125, r.status)
				assert.Contains(u, r.stderr, "kernel.yama.ptrace_scope")
			}
		})
	}
}
