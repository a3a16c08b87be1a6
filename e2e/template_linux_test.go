package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (u *user) warm(name string) bool {
	return decode[struct{ Warm bool }](u, u.must("inspect", "--json", name)).Warm
}

// requireIndependent shows that two VMs draw different random bytes, and cannot see each other's writes.
func (u *user) requireIndependent(one, other string) {
	u.Helper()
	const draw = `head -c 16 /dev/urandom | md5sum
		cat /proc/sys/kernel/random/boot_id /proc/sys/kernel/random/uuid
		hostname
		echo $$ | tee /from-$(hostname) /dev/shm/from-$(hostname) >/dev/null
		sync`
	first, second := u.must("exec", one, "sh", "-ec", draw), u.must("exec", other, "sh", "-ec", draw)
	for line := range strings.Lines(first) {
		require.NotContains(u, second, line)
	}
	for _, name := range []string{one, other} {
		require.Equal(u, fmt.Sprintf("/dev/shm/from-%s\n/from-%[1]s\n", name),
			u.must("exec", name, "sh", "-c", "echo 3 >/proc/sys/vm/drop_caches; ls /from-* /dev/shm/from-*"))
	}
}

func TestWarmStarts(t *testing.T) {
	u := newUser(t)
	require.NoError(t, os.Remove(u.path(templates)))
	u.write("work/canary-in-a-share", "canary-in-a-share")
	u.storeSecret("KEY", "canary-made-up-key")
	small := []string{"--memory", "256M", "--cpus", "1"}
	u.boot(append(small, "--share", "work:/canary-of-a-path", "--secret", "KEY@canary.test",
		"-e", "NAME=canary-of-a-variable")...)
	require.True(t, u.warm("vm"), u.finish(u.program("sh", "-c", "cat "+templates+"/*/template.json")).stdout)
	states, _ := filepath.Glob(u.path(templates + "/*/state"))
	require.Len(t, states, 1)
	saved, err := os.ReadFile(states[0])
	require.NoError(t, err)
	canaries := []string{
		"canary-in-a", "canary-of-a", "canary-made", "canary.test", "quoll-placeholder", "BusyBox v",
		"overlayfs: \"xino\" feature enabled using 32",
	}
	for _, text := range canaries {
		assert.False(t, bytes.Contains(saved, []byte(text)), "the template holds %q", text)
	}

	u.run("two VMs from one template are strangers, and on time", func(u *user) {
		u.must(append([]string{"create", "second", "--disk", "1G"}, small...)...)
		u.must("start", "second")
		defer u.must("rm", "-f", "second")
		require.True(u, u.warm("second"))
		u.requireIndependent("vm", "second")
		before, guest := time.Now().Unix(), u.parseInt(u.must("exec", "second", "date", "+%s"))
		assert.True(u, guest >= before-1 && guest <= time.Now().Unix()+1)
		assert.Equal(u, "2097152\n", u.must("exec", "second", "cat", "/sys/block/vdb/size"))
		u.must("policy", "verify", "second")
		now, _ := os.ReadFile(states[0])
		assert.True(u, bytes.Equal(saved, now), "the template has changed")
	})
	u.run("so are two runs, which share the template's pages if QEMU can", func(u *user) {
		var major, minor int
		version := u.succeed(u.program("qemu-system-x86_64", "--version"))
		_, err := fmt.Sscanf(version, "QEMU emulator version %d.%d", &major, &minor)
		require.NoError(u, err)
		for _, name := range []string{"one", "other"} {
			args := slices.Concat([]string{"run", "--name", name}, small, []string{"--", "sh", "-c", "echo ready; cat"})
			cmd := u.command(args...)
			input, _ := cmd.StdinPipe()
			u.background(cmd)
			defer func() { assert.True(u, input.Close() == nil && statusOf(cmd) == 0) }()
			require.True(u, u.warm(name))
			pid := decode[vmStatus](u, u.must("inspect", "--json", name)).Processes["hypervisor"]
			maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
			require.NoError(u, err)
			memories, _ := filepath.Glob(u.path(templates + "/*/ram"))
			assert.Equal(u, major*100+minor >= 802, slices.ContainsFunc(memories, func(path string) bool {
				var stat syscall.Stat_t
				return syscall.Stat(path, &stat) == nil &&
					regexp.MustCompile(fmt.Sprintf(`rw-p \S+ \S+ %d `, stat.Ino)).Match(maps)
			}))
			u.must("policy", "verify", name)
		}
		u.requireIndependent("one", "other")
	})
	if inRig() {
		sources := u.sh("grep -o kvm-clock /sys/devices/system/clocksource/clocksource0/available_clocksource")
		assert.Equal(t, "kvm-clock", strings.Fields(sources)[0])
		return
	}
	restart := func(u *user) {
		u.must("stop", "-f", "vm")
		u.must("start", "vm")
		assert.Equal(u, "canary-in-a-share", u.sh("cat /canary-of-a-path/*"))
	}
	replace := func(u *user, state []byte) {
		require.NoError(u, errors.Join(os.Remove(states[0]), os.WriteFile(states[0], state, 0o400)))
	}
	u.run("one that is damaged is made again", func(u *user) {
		saved[len(saved)/2] ^= 1
		replace(u, saved)
		restart(u)
		now, _ := os.ReadFile(states[0])
		assert.False(u, bytes.Equal(saved, now))
		assert.True(u, u.warm("vm"))
	})
	u.run("one that QEMU cannot load gives way to a boot", func(u *user) {
		cut := saved[:1<<20]
		replace(u, cut)
		var stamp string
		for _, name := range []string{"state", "ram", "disk"} {
			info, err := os.Stat(filepath.Join(filepath.Dir(states[0]), name))
			require.NoError(u, err)
			stamp += fmt.Sprintf("%d@%d;", info.Size(), info.ModTime().UnixNano())
		}
		manifest := fmt.Appendf(nil, `{"version": 1, "stamp": %q}`, stamp)
		require.NoError(u, os.WriteFile(filepath.Dir(states[0])+"/template.json", manifest, 0o600))
		restart(u)
		assert.False(u, u.warm("vm"))
		assert.NoFileExists(u, states[0])
	})
	u.run("another size has another, and they can be turned off", func(u *user) {
		u.must("update", "vm", "--memory", "320M")
		restart(u)
		assert.Greater(u, u.parseInt(u.sh("awk '/MemTotal/ {print $2}' /proc/meminfo")), int64(256<<10))
		assert.NoFileExists(u, states[0])
		u.env = append(u.env, "QUOLL_TEMPLATES=off")
		restart(u)
		assert.False(u, u.warm("vm"))
		u.must("image", "prune")
		left, _ := os.ReadDir(u.path(templates))
		assert.Empty(u, left)
	})
}

// templatesOfImages returns the directories of the templates that have a disk.
func (u *user) templatesOfImages() (dirs []string) {
	disks, _ := filepath.Glob(u.path(templates + "/*/disk"))
	for _, disk := range disks {
		if info, err := os.Stat(disk); err == nil && info.Size() > 0 {
			dirs = append(dirs, filepath.Dir(disk))
		}
	}
	return dirs
}

func TestWarmStartsOfAnImageThatIsRunOften(t *testing.T) {
	u := newUser(t)
	require.NoError(t, os.Remove(u.path(templates)))
	u.importImage("often", v1.Config{}, file("which", "often\n"), file("run/lock", "of the image\n"))
	u.importImage("seldom", v1.Config{}, file("which", "seldom\n"))
	u.write("work/canary-in-a-share", "canary-in-a-share")
	u.storeSecret("KEY", "canary-made-up-key")
	flags := []string{
		"run", "--memory", "256M", "--cpus", "1", "--disk", "64M", "--image", "often",
		"--share", "work:/canary-of-a-path", "--secret", "KEY@canary.test", "-e", "NAME=canary-of-a-variable",
	}
	run := func(script string, more ...string) string {
		return u.must(slices.Concat(flags, more, []string{"--", "sh", "-ec", script})...)
	}
	const look = `cat /which /run/lock /canary-of-a-path/* /proc/mounts /sys/block/vdb/size /etc/hosts; ls -A / /etc
		echo canary-of-a-run >/left-behind; sync`
	first := run(look, "--name", "same")
	for range 8 {
		run("true")
	}
	require.Empty(t, u.templatesOfImages())
	assert.Equal(t, first, run(look, "--name", "same"), "in the run that saves the template")
	require.Len(t, u.templatesOfImages(), 1)
	dir := u.templatesOfImages()[0]
	sums := func() string { return u.succeed(u.program("sh", "-c", `cksum "$0"/*`, dir)) }
	saved := sums()
	assert.Equal(t, first, run(look, "--name", "same"))
	found := u.finish(u.program("grep", "-rlE", "canary-(in-a|of-a|made)|canary.test|quoll-placeholder", dir))
	assert.Equal(t, result{status: 1}, found)

	u.run("two runs from it are strangers", func(u *user) {
		var uuids []string
		for _, name := range []string{"one", "other"} {
			cmd := u.command(slices.Concat(flags, []string{"--name", name, "--", "sh", "-c", "echo ready; cat"})...)
			input, _ := cmd.StdinPipe()
			u.background(cmd)
			defer func() { assert.True(u, input.Close() == nil && statusOf(cmd) == 0) }()
			u.must("policy", "verify", name)
			uuids = append(uuids, u.must("exec", name, "sh", "-c", "od -x -j1128 -N16 /dev/vdb"))
		}
		assert.Equal(u, uuids[0], uuids[1], "each has a copy of the template's disk")
		u.requireIndependent("one", "other")
		assert.Equal(u, saved, sums())
	})
	u.run("it serves no other image or size of disk", func(u *user) {
		assert.Equal(u, "seldom\n", run("cat /which", "--image", "seldom"))
		assert.Equal(u, "262144\n", run("cat /sys/block/vdb/size", "--disk", "128M"))
		u.importImage("often", v1.Config{}, file("which", "a newer build\n"))
		assert.Equal(u, "a newer build\n", run("cat /which"))
	})
}

func TestSnapshotsAndForks(t *testing.T) {
	u := newUser(t)
	u.storeSecret("KEY", "made-up-key")
	u.must("volume", "create", "data")
	u.boot("--memory", "256M", "--cpus", "1", "--secret", "KEY@api.test", "-p", "18080:80", "--volume", "data:/data")

	u.run("a snapshot of a busy VM is clean, and has what was never synced", func(u *user) {
		u.sh("echo first >/file; (while :; do echo $((i++)) >>/log; mkdir /d; rmdir /d; done) >/dev/null 2>&1 &")
		assert.Equal(u, "1\n", u.must("snapshot", "create", "vm"))
		disk := u.path(".local/share/quoll/vms/vm/snapshots/1/disk.img")
		u.succeed(u.program("/sbin/e2fsck", "-fn", disk))
		assert.Equal(u, "first\n", u.succeed(u.program("/sbin/debugfs", "-R", "cat /upper/file", disk)))
		u.sh("echo second >/file; sync") // It has thawed.
		u.must("snapshot", "create", "vm", "later")
		u.must("snapshot", "restore", "vm", "1")
		assert.Equal(u, "first\n", u.sh("cat /file"))
	})
	u.run("two forks are strangers, each with jails, a CA and a journal of its own", func(u *user) {
		said := u.quoll("fork", "vm", "one").stderr
		assert.Contains(u, said, "lacks the volume data")
		u.must("fork", "vm", "other", "--snapshot", "later")
		u.must("start", "one", "other")
		assert.Equal(u, "first\nsecond\n",
			u.must("exec", "one", "cat", "/file")+u.must("exec", "other", "cat", "/file"))
		u.requireIndependent("one", "other")
		assert.Equal(u, "", u.sh("ls /from-* 2>/dev/null || :"))
		seen := map[string]bool{}
		for _, name := range []string{"vm", "one", "other"} {
			seen[u.must("exec", name, "cat", "/run/quoll/ca.crt")], seen[u.events(name)[0].VMID] = true, true
			seen[fmt.Sprint(decode[vmStatus](u, u.must("inspect", "--json", name)).Processes["credd"])] = true
			assert.Equal(u, u.sh("echo $KEY"), u.must("exec", name, "sh", "-c", "echo $KEY"),
				"a placeholder that was saved must still work")
		}
		assert.Len(u, seen, 9)
		u.must("rm", "-f", "other")
	})
	u.run("a guest that only claims to have frozen gets no snapshot", func(u *user) {
		// The disk is written past the guest, as such a guest's hypervisor would.
		disk, err := os.OpenFile(u.path(".local/share/quoll/vms/one/disk.img"), os.O_WRONLY, 0)
		require.NoError(u, err)
		defer disk.Close()
		u.must("exec", "one", "sh", "-c", "head -c 64m /dev/zero | tr '\\0' x >/large")
		go func() {
			for err := error(nil); err == nil; {
				_, err = disk.WriteAt([]byte{0}, 0)
			}
		}()
		assert.Contains(u, u.quoll("snapshot", "create", "one").stderr, "was written while")
		assert.Equal(u, "[]\n", u.must("snapshot", "ls", "one", "--json"))
		u.must("exec", "one", "sh", "-c", "echo thawed >/file; sync")
	})
	u.run("bad input loses nothing", func(u *user) {
		for args, want := range map[string]string{
			"snapshot create vm later":    "already",
			"snapshot create vm ../x":     "cannot name a snapshot",
			"snapshot restore vm none":    "quoll snapshot ls vm",
			"snapshot rm vm ..":           "cannot name a snapshot",
			"fork vm one":                 "already",
			"fork none new":               "no VM named",
			"fork vm new --snapshot none": "no snapshot",
		} {
			r := u.quoll(strings.Fields(args)...)
			assert.True(u, r.status == 125 && strings.Contains(r.stderr, want), "%s: %s", args, r.stderr)
		}
		assert.Equal(u, "running", u.inspect().State)
		u.must("snapshot", "rm", "vm", "1", "before-restore-1")
		assert.Equal(u, []struct{ VM, Name string }{{"vm", "later"}},
			decode[[]struct{ VM, Name string }](u, u.must("snapshot", "ls", "--json")))
	})
}
