package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/diskspace"
	"quoll/internal/testbed/sealed"
)

// smallHost has Quoll's data on a small file system, and a file that takes up as much of it as a test wants.
type smallHost struct {
	*user
	disk string
}

func newSmallHost(t *testing.T) smallHost {
	u := newUser(t)
	h := smallHost{u, filepath.Join(sandbox, sealed.SmallDisk)}
	state, data := filepath.Join(h.disk, "state"), u.path(".local/share/quoll")
	require.NoError(t, errors.Join(os.RemoveAll(data), os.Mkdir(state, 0o700), os.Symlink(state, data)))
	u.shareTemplates()
	t.Cleanup(func() {
		h.makeRoom()
		u.must("rm", "-f", "vm")
		require.NoError(t, errors.Join(os.RemoveAll(state), os.Remove(data)))
	})
	return h
}

func (h smallHost) free() (free, reserve int64) {
	var disk syscall.Statfs_t
	require.NoError(h, syscall.Statfs(h.disk, &disk))
	return int64(disk.Bavail) * disk.Bsize, diskspace.Reserve(int64(disk.Blocks) * disk.Bsize)
}

func (h smallHost) makeRoom() { _ = os.Remove(filepath.Join(h.disk, "ballast")) }

// leaveFree fills the disk until that many bytes are free. It only ever takes room away.
func (h smallHost) leaveFree(bytes int64) {
	free, _ := h.free()
	ballast, err := os.OpenFile(filepath.Join(h.disk, "ballast"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(h, err)
	defer ballast.Close()
	_, _ = ballast.Write(make([]byte, max(0, free-bytes))) // The guest may have taken some of it first.
}

func (h smallHost) awaitState(state string) {
	h.Helper()
	h.eventually("it is "+state, func() bool { return h.inspect().State == state })
}

func TestAVMIsPausedWhileTheHostsDiskIsFull(t *testing.T) {
	h := newSmallHost(t)
	u := h.user
	_, reserve := h.free()
	u.must("volume", "create", "data", "--size", "64M")
	u.boot("--disk", "64M", "--volume", "data:/data")
	u.must("create", "other", "--disk", "16M")
	const pieces = 40
	piece := u.sh("head -c 262144 /dev/urandom >/dev/shm/piece; md5sum </dev/shm/piece")

	h.leaveFree(2 * reserve)
	script := fmt.Sprintf(`for i in $(seq %d); do
			dd if=/dev/shm/piece of=/data/$i bs=1M conv=fsync 2>/dev/null
		done`, pieces)
	writer := u.command("exec", "vm", "sh", "-ec", script)
	said, err := writer.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, writer.Start())
	u.expect(said, "vm is paused")
	free, _ := h.free()
	assert.GreaterOrEqual(t, free, reserve, "the reserve is kept")
	assert.Regexp(t, `vm +paused .*disk is full`, u.must("ls"))
	assert.Contains(t, u.inspect().Reason, "disk is full")
	u.refused("vm is paused", "exec", "vm", "true")
	u.refused("no space left", "start", "other")
	u.must("rm", "other")

	h.makeRoom()
	require.Zero(t, statusOf(writer), "no write failed")
	assert.Equal(t, piece, u.sh("echo 3 >/proc/sys/vm/drop_caches; for file in /data/*; do md5sum <$file; done | uniq"))
	assert.NotEmpty(t, u.journalled(audit.EventPause))
	assert.Len(t, u.journalled(audit.EventResume), len(u.journalled(audit.EventPause)))

	// With no room at all, a stop keeps what the guest has not synced, and finishes later.
	u.sh("cp /dev/shm/piece /unsynced")
	h.leaveFree(0)
	u.refused("no room for its last writes", "stop", "vm")
	assert.Equal(t, "paused", u.inspect().State)
	h.makeRoom()
	h.awaitState("stopped")
	u.must("start", "vm")
	assert.Equal(t, piece, u.sh("md5sum </unsynced"))

	// A guest that shuts down may use a part of the reserve.
	u.sh("echo last >/data/last")
	h.leaveFree(reserve)
	assert.Equal(t, result{}, u.quoll("stop", "vm"))
	h.makeRoom()
	u.must("start", "vm")
	assert.Equal(t, "last\n", u.sh("cat /data/last; cp /unsynced /data/lost"))

	h.leaveFree(0)
	removal := u.quoll("rm", "-f", "vm")
	assert.Zero(t, removal.status)
	assert.Regexp(t, `(?s)could not be flushed.*the volume data`, removal.stderr)
}
