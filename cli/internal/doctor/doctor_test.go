package doctor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/schemas/control"
)

// tree makes a decoy of /proc or /sys.
func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
	}
	return root
}

// lastFinding returns the last finding of a check. Every finding that is not OK must have a remedy.
func lastFinding(t *testing.T, check func(*checker)) Finding {
	t.Helper()
	var c checker
	check(&c)
	for _, f := range c.findings {
		assert.Equal(t, f.Level == OK, f.Remedy == "", f)
	}
	return c.findings[len(c.findings)-1]
}

func TestTheChecksumFlaw(t *testing.T) {
	for release, fixed := range map[string]bool{
		"5.4.300":  false,
		"5.10.271": false, "5.10.272": true,
		"5.15.222": false, "5.15.223": true,
		"6.1.189": false, "6.1.190": true,
		"6.6.158": false, "6.6.159-custom": true,
		"6.8.0-500-generic":    false,
		"6.12.112+deb13-amd64": false, "6.12.113+deb13-amd64": true,
		"6.18.56": false, "6.18.57": true,
		"7.2.10": false, "7.2.11": true,
		"7.3.0": true,
	} {
		root := tree(t, map[string]string{"proc/sys/kernel/osrelease": release})
		f := lastFinding(t, func(c *checker) { c.checkKernel(root) })
		assert.Equal(t, "CVE-2026-99999", f.Check)
		assert.Equal(t, fixed, f.Level == OK, release)
		if !fixed {
			assert.Contains(t, f.Text, "backported")
		}
	}
	debian := tree(t, map[string]string{
		"proc/sys/kernel/osrelease": "6.1.0-59-amd64",
		"proc/sys/kernel/version":   "#1 SMP Debian 6.1.195-1 (2026-12-01)",
	})
	assert.Equal(t, OK, lastFinding(t, func(c *checker) { c.checkKernel(debian) }).Level)
}

func TestHostSettings(t *testing.T) {
	for scope, level := range map[string]string{"": Warn, "0": Warn, "1": OK, "2": Fail, "3": Fail} {
		root := tree(t, map[string]string{"proc/sys/kernel/yama/ptrace_scope": scope})
		assert.Equal(t, level, lastFinding(t, func(c *checker) { c.checkYama(root, false) }).Level, scope)
	}
	for nested, level := range map[string]string{"Y": Warn, "1": Warn, "N": OK} {
		root := tree(t, map[string]string{"sys/module/kvm_amd/parameters/nested": nested})
		assert.Equal(t, level, lastFinding(t, func(c *checker) { c.checkNesting(root) }).Level, nested)
	}
	for abi, level := range map[[2]int]string{{0, 0}: Fail, {1, 0}: Fail, {2, 0}: OK, {3, 4}: Fail, {4, 4}: OK} {
		assert.Equal(t, level, lastFinding(t, func(c *checker) { c.checkLandlock(abi[0], abi[1]) }).Level, abi)
	}
	assert.Equal(t, Fail, lastFinding(t, func(c *checker) { c.checkSeccomp(t.TempDir()) }).Level)
	restricted := tree(t, map[string]string{"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1"})
	assert.Contains(t, namespacesRemedy(restricted), "AppArmor")
}

func TestOtherHypervisors(t *testing.T) {
	const hostRoot, chroot = "1 0 8:1 / / rw - ext4 x rw\n", "1 0 8:1 /srv/jail / rw - ext4 x rw\n"
	files := map[string]string{"self/mountinfo": hostRoot}
	for pid, p := range map[string]struct{ cmdline, uid, seccomp, mounts string }{
		"1": {"/usr/bin/qemu-system-x86_64\x00-netdev\x00tap,id=n", "0", "0", hostRoot},
		"2": {"/firecracker", "123", "2", chroot},
		"3": {"cloud-hypervisor", "123", "2", chroot},
		"4": {"vim\x00qemu-system-notes", "0", "0", hostRoot},
		"5": {"/usr/bin/qemu-system-x86_64", "123", "2", hostRoot},
	} {
		files[pid+"/cmdline"] = p.cmdline
		files[pid+"/mountinfo"] = p.mounts
		files[pid+"/fd/0"] = ""
		files[pid+"/status"] = "Uid:\t" + p.uid + "\t0\n"
		files[pid+"/task/1/status"] = "Seccomp:\t" + p.seccomp + "\n"
	}
	proc := tree(t, files)
	require.NoError(t, os.Remove(proc+"/2/fd/0"))
	require.NoError(t, os.Symlink("/dev/net/tun", proc+"/2/fd/7"))

	var c checker
	c.checkOtherHypervisors(proc, []VM{{Processes: []control.Process{{Pid: 5}}}})
	var found []string
	for _, f := range c.findings {
		found = append(found, f.Level+" "+f.Check+" "+f.Text[:12])
	}
	assert.Equal(t, []string{
		"warn qemu-system-x86_64 (pid 1) it runs as r", "warn qemu-system-x86_64 (pid 1) it has no se",
		"warn qemu-system-x86_64 (pid 1) it has no ch", "warn qemu-system-x86_64 (pid 1) it is on TAP",
		"warn firecracker (pid 2) it is on TAP", "ok cloud-hypervisor (pid 3) not root, wi",
	}, found)
}
