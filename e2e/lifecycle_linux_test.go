package e2e

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
	"quoll/internal/testbed/sealed"
	"quoll/internal/vmdir"
)

// rounds is how often a slow test repeats.
func rounds(usual, inFull int) int {
	if *thorough {
		return inFull
	}
	return usual
}

func get(port int) string {
	client := http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(fmt.Sprint("http://127.0.0.1:", port))
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

// webServer is a command for the base image that says "well" on port 80.
var webServer = []string{"sh", "-c", "printf well >/tmp/index.html; exec httpd -f -h /tmp"}

// startBystander starts another VM, which must answer a health check twice a second until the test ends.
func (u *user) startBystander() {
	port := int(u.freePort())
	create := []string{"create", "bystander", "--memory", "256M", "-p", fmt.Sprint(port, ":80"), "--"}
	u.must(append(create, webServer...)...)
	u.must("start", "bystander")
	u.eventually("the bystander answers", func() bool { return get(port) == "well" })
	var checking sync.WaitGroup
	checking.Go(func() {
		count := 0
		for ; u.Context().Err() == nil; time.Sleep(500 * time.Millisecond) {
			count++
			assert.Equal(u, "well", get(port))
		}
		u.Log(count, "health checks")
	})
	u.Cleanup(checking.Wait)
}

func alive(pid int) bool {
	cmdline, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/cmdline"))
	return len(cmdline) > 0
}

func (u *user) awaitEnd(vm vmStatus) vmStatus {
	u.Helper()
	u.eventually("its processes have ended", func() bool {
		return !slices.ContainsFunc(slices.Collect(maps.Values(vm.Processes)), alive)
	})
	listed := decode[[]vmStatus](u, u.must("ls", "--json"))
	vm = listed[slices.IndexFunc(listed, func(other vmStatus) bool { return other.Name == vm.Name })]
	assert.Equal(u, "stopped", vm.State)
	return vm
}

func TestCrashesLoseNothingAndTouchNoOtherVM(t *testing.T) {
	u := newUser(t)
	u.startBystander()
	u.must("volume", "create", "data")
	server := u.serve("203.0.113.1:80", mock.Say("answer"))
	u.boot("--volume", "data:/data", "--allow", fmt.Sprint("203.0.113.1:", server.Port))
	written := ""
	survive := func(name, reason string, crash func(*user, vmStatus)) {
		u.run(name, func(u *user) {
			written += name + "\n"
			u.sh("echo " + name + " | tee -a /data/file >>/file; sync")
			vm := u.inspect()
			crash(u, vm)
			assert.Contains(u, u.awaitEnd(vm).Reason, reason)
			u.must("start", "vm")
			assert.Equal(u, written+written, u.sh("cat /file /data/file"))
		})
	}
	reasons := map[string]string{
		"supervisor": "supervisor was killed",
		"vmmd":       "killed",
		"hypervisor": "hypervisor ended",
	}
	for role, reason := range reasons {
		survive(role, reason, func(u *user, vm vmStatus) { u.kill(vm.Processes[role], syscall.SIGKILL) })
	}
	survive("reboot", "the guest rebooted", func(u *user, _ vmStatus) { u.try("reboot") })
	survive("poweroff", "powered itself off", func(u *user, _ vmStatus) { u.try("poweroff") })
	survive("panic", "kernel panicked", func(u *user, _ vmStatus) { u.try("echo c >/proc/sysrq-trigger") })

	decoy := u.program("sleep", "1000")
	require.NoError(t, decoy.Start())
	defer func() {
		_ = decoy.Process.Kill() // It may have ended.
		statusOf(decoy)
	}()
	survive("all", "supervisor was killed", func(u *user, vm vmStatus) {
		require.NoError(u, syscall.Kill(-vm.Processes["supervisor"], syscall.SIGKILL))
		u.awaitEnd(vm)
		const folder = ".local/share/quoll/vms/vm/"
		u.write(folder+vmdir.PidLockName, fmt.Sprint(decoy.Process.Pid))
		log := u.read(folder + vmdir.LogName)
		log = regexp.MustCompile(`"pid":\d+`).ReplaceAllString(log, fmt.Sprint(`"pid":`, decoy.Process.Pid))
		u.write(folder+vmdir.LogName, log)
		u.must("stop", "-f", "vm")
	})
	assert.True(t, alive(decoy.Process.Pid))

	for _, role := range []string{"hypervisor", "vmmd", "supervisor"} {
		u.run("a frozen "+role, func(u *user) {
			vm := u.inspect()
			u.kill(vm.Processes[role], syscall.SIGSTOP)
			assert.Regexp(u, `bystander +running.*\nvm +unresponsive .* does not answer`, u.must("ls"))
			assert.Equal(u, "ok\n", u.must("exec", "bystander", "echo", "ok"))
			u.kill(vm.Processes[role], syscall.SIGCONT)
			assert.Equal(u, written+"answer", u.sh("cat /file; wget -qO- 203.0.113.1"))
			assert.Equal(u, "running", u.inspect().State)
		})
	}
	survive("frozen", "killed", func(u *user, vm vmStatus) {
		require.NoError(u, syscall.Kill(-vm.Processes["supervisor"], syscall.SIGSTOP))
		assert.Contains(u, u.quoll("stop", "-f", "vm").stderr, "forced")
	})
}

func TestAStopFlushes(t *testing.T) {
	u := newUser(t)
	u.must("create", "vm", "--memory", "256M")
	written := ""
	for i := range rounds(4, 40) {
		service := u.command("service", "run", "vm")
		if i%2 == 0 {
			u.must("start", "vm")
		} else {
			require.NoError(t, service.Start())
			u.eventually("it runs", func() bool { return u.inspect().State == "running" })
		}
		require.Equal(t, written, u.sh(fmt.Sprintf("touch /file; cat /file; echo %d >>/file", i)))
		written += fmt.Sprintln(i)
		if i%2 == 0 {
			require.Equal(t, result{}, u.quoll("stop", "vm"))
		} else {
			u.kill(service.Process.Pid, syscall.SIGTERM)
			require.Zero(t, statusOf(service))
		}
		require.Empty(t, otherProcesses())
	}
	u.must("start", "vm")
	assert.Equal(t, written, u.sh("cat /file"))
}

func (u *user) parseInt(text string) int64 {
	u.Helper()
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	require.NoError(u, err)
	return n
}

func TestAGuestGivesBackAndKeepsTime(t *testing.T) {
	u := newUser(t)
	script := `"$0" create vm --memory 512M --disk 256M && "$0" start vm && echo ready && sleep 1000`
	started := u.program("sh", "-c", script, quollPath())
	terminal, _ := u.onTerminal(started)
	u.expect(terminal, "ready")
	require.NoError(t, terminal.Close()) // The VM outlives this.
	require.NoError(t, syscall.Kill(-started.Process.Pid, syscall.SIGHUP))
	statusOf(started)
	hypervisor := u.inspect().Processes["hypervisor"]

	u.run("the clock", func(u *user) {
		onTime := func() bool {
			before, guest := time.Now().Unix(), u.parseInt(u.sh("date +%s"))
			return guest >= before-1 && guest <= time.Now().Unix()+1
		}
		u.sh("date -s @$(($(date +%s) - 86400))")
		u.eventually("it is put right", onTime)
		u.kill(hypervisor, syscall.SIGSTOP)
		time.Sleep(3 * time.Second)
		u.kill(hypervisor, syscall.SIGCONT)
		u.eventually("it is right after a pause", onTime)
	})
	u.run("memory", func(u *user) {
		resident := func() int64 {
			statm, _ := os.ReadFile(fmt.Sprint("/proc/", hypervisor, "/statm"))
			return u.parseInt(strings.Fields(string(statm))[1]) * int64(os.Getpagesize())
		}
		u.sh("head -c 200m /dev/zero >/dev/shm/large")
		full := resident()
		u.sh("rm /dev/shm/large")
		u.eventually("the host has it back", func() bool { return resident() < full-120<<20 })
		r := u.quoll("exec", "vm", "dd", "if=/dev/zero", "of=/dev/null", "ibs=300M", "obs=299M", "count=1")
		assert.Equal(u, 137, r.status)
		assert.Contains(u, r.stderr, "--memory")
	})
	u.run("a full disk", func(u *user) {
		used := func() int64 {
			return decode[struct {
				Used int64 `json:"disk_used_bytes"`
			}](u, u.must("inspect", "--json", "vm")).Used
		}
		assert.Contains(u, u.try("dd if=/dev/zero of=/large bs=1M; sync").stderr, "No space left")
		assert.Greater(u, used(), int64(200<<20))
		assert.Equal(u, "ok\n", u.sh("echo ok"))
		assert.Equal(u, result{}, u.quoll("stop", "vm"))
		u.must("start", "vm")
		assert.Contains(u, u.quoll("update", "vm", "--disk", "1G").stderr, "restart is needed for: disk_bytes")
		u.must("stop", "vm")
		u.must("start", "vm")
		assert.Greater(u, u.parseInt(u.sh("df -m / | awk 'NR == 2 {print $4}'")), int64(700))
		u.sh("rm /large; sync")
		u.eventually("the host has it back", func() bool { return used() < 64<<20 })
	})
}

// TestTheHostsDiskFills leaves each command more room until it works.
func TestTheHostsDiskFills(t *testing.T) {
	u := newUser(t)
	small := filepath.Join(sandbox, sealed.SmallDisk)
	state, ballast := filepath.Join(small, "state"), filepath.Join(small, "ballast")
	t.Cleanup(func() {
		// A test that has failed may not have made them.
		_ = os.RemoveAll(state)
		_ = os.Remove(ballast)
	})
	require.NoError(t, os.RemoveAll(u.path(".local/share/quoll")))
	require.NoError(t, os.Mkdir(state, 0o700))
	require.NoError(t, os.Symlink(state, u.path(".local/share/quoll")))
	leave := func(bytes int64) {
		_ = os.Remove(ballast)
		var disk syscall.Statfs_t
		require.NoError(t, syscall.Statfs(small, &disk))
		require.NoError(t, os.WriteFile(ballast, make([]byte, max(0, int64(disk.Bavail)*disk.Bsize-bytes)), 0o600))
	}
	ref := u.registry("").push("app", u.image("amd64", v1.Config{}, u.shell()))
	u.must("create", "old", "--disk", "16M")
	for _, line := range []string{
		"image pull " + ref, "create vm --disk 16M --image " + ref, "volume create data --size 16M",
		"update vm --cpus 1", "allow vm example.com",
		"secret set KEY --command hostname",
	} {
		before, failures := describeFiles(u, state), 0
		for room := int64(0); ; room, failures = room*3+4096, failures+1 {
			leave(room)
			r := u.quoll(strings.Fields(line)...)
			if r.status == 0 {
				break
			}
			require.Regexp(t, "(?is)no space left.*hint: make room", r.stderr, "%s with %d bytes", line, room)
			require.Contains(t, u.must("ls"), "old")
			require.Equal(t, before, describeFiles(u, state), line)
		}
		assert.NotZero(t, failures, line)
	}
	for _, line := range []string{"rm vm", "image rm " + ref, "volume rm data", "secret rm KEY", "rm old"} {
		leave(0)
		u.must(strings.Fields(line)...)
	}
	assert.Empty(t, describeFiles(u, state))
	require.NoError(t, os.Remove(u.path(".local/share/quoll")))
}
