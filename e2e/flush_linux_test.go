package e2e

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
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

	killed := u.command("run", "--volume", "data:/data", "--", "sh", "-c", "echo killed >>/data/file; echo ready; exec sleep 1000")
	u.background(killed)
	u.kill(killed.Process.Pid, syscall.SIGKILL)
	statusOf(killed)
	u.eventually("its VM has gone", func() bool { return len(strays()) == 0 })
	assert.Equal(t, "stop\nrm\nkilled\n", u.must("run", "--volume", "data:/data:ro", "--", "cat", "/data/file"))

	u.boot("--volume", "data:/data")
	u.kill(u.inspect().Processes["hypervisor"], syscall.SIGSTOP)
	assert.Regexp(t, `(?s)could not be flushed: it does not answer.*the volume data`, u.quoll("rm", "-f", "vm").stderr)
}
