package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Nothing here syncs. A volume that was cut off could not even be attached read-only.
func TestWhatOutlivesAVMIsFlushed(t *testing.T) {
	u := newUser(t)
	u.must("volume", "create", "data")
	u.boot("--volume", "data:/data")
	u.sh("echo disk >/file; echo stop >>/data/file")
	assert.Equal(t, result{}, u.quoll("stop", "-f", "vm"))
	u.must("start", "vm")
	assert.Equal(t, "disk\n", u.try("cat /file; echo rm >>/data/file").stdout)
	assert.Equal(t, result{}, u.quoll("rm", "-f", "vm"))

	killed := u.command("run", "--volume", "data:/data",
		"--", "sh", "-c", "echo killed >>/data/file; echo ready; exec sleep 1000")
	u.background(killed)
	u.kill(killed.Process.Pid, syscall.SIGKILL)
	statusOf(killed)
	u.eventually("its VM has gone", func() bool { return len(otherProcesses()) == 0 })
	assert.Equal(t, "stop\nrm\nkilled\n", u.must("run", "--volume", "data:/data:ro", "--", "cat", "/data/file"))

	u.boot("--volume", "data:/data")
	u.kill(u.inspect().Processes["hypervisor"], syscall.SIGSTOP)
	assert.Regexp(t, `(?s)could not be flushed: it does not answer.*the volume data`, u.quoll("rm", "-f", "vm").stderr)
}

// The guest keeps two files in step, in the first and the last folder that a commit reads.
func TestAnImageOfARunningVMIsOfOneMoment(t *testing.T) {
	u := newUser(t)
	u.boot()
	u.sh(`mkdir /a /m /z; head -c 8m /dev/urandom >/m/large; echo 0 >/a/count; echo 0 >/z/count
		(while :; do i=$((i+1)); echo $i >>/a/count; echo $i >>/z/count; done) >/dev/null 2>&1 &`)
	u.must("image", "commit", "vm", "made")
	counted := u.parseInt(u.sh("wc -l </z/count"))
	u.eventually("its programs go on", func() bool { return u.parseInt(u.sh("wc -l </z/count")) > counted })
	u.must("stop", "-f", "vm")
	difference := u.must("run", "--image", "made",
		"--", "sh", "-c", "echo $(($(wc -l </a/count) - $(wc -l </z/count)))")
	behind := u.parseInt(difference)
	assert.Contains(t, []int64{0, 1}, behind)
}

// A program that still runs has written to a share through a mapping, which only the guest's cache holds.
func TestMappedWritesReachAShareBeforeThePowerIsCut(t *testing.T) {
	u := newUser(t)
	probe, err := os.ReadFile(filepath.Join(sandbox, "probe"))
	require.NoError(t, err)
	u.write("work/file", "old")
	require.NoError(t, os.WriteFile(u.path("work/probe"), probe, 0o755))
	u.must("run", "--share", "work:/work:rw", "--", "sh", "-c",
		`(printf 'open file rw\nmap file\nstore file new\n'; sleep 1000) | /work/probe calls /work >/answers &
		until [ "$(grep -c ok /answers)" = 3 ]; do sleep 0.1; done`)
	assert.Equal(t, "new", u.read("work/file"))
}
