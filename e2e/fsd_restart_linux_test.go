package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (u *user) sockets(pid int) (names []string) {
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	require.NoError(u, err)
	for _, link := range links {
		if name, _ := os.Readlink(link); strings.HasPrefix(name, "socket:") {
			names = append(names, name)
		}
	}
	return names
}

// crashFsdUnnoticed kills fsd, and keeps the guest's FUSE server stopped until QEMU has the next fsd's wire. That can
// happen in a busy guest.
func (u *user) crashFsdUnnoticed() {
	const server = `$(grep -l 'serve-share[s]' /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3)`
	qemu := u.inspect().Processes["hypervisor"]
	old := u.sockets(qemu)
	u.sh("kill -STOP " + server)
	u.crash("fsd")
	u.eventually("QEMU has a new wire", func() bool {
		return slices.ContainsFunc(u.sockets(qemu), func(name string) bool { return !slices.Contains(old, name) })
	})
	u.sh("kill -CONT " + server)
}

func TestARestartOfFsdThatTheGuestSleptThrough(t *testing.T) {
	u := newUser(t)
	u.write("work/unread", "text")
	large := make([]byte, 2<<20)
	_, _ = rand.Read(large) // It cannot fail.
	u.write("work/large", string(large))
	u.boot("--share", "work:/work:rw")
	held := func(u *user) int { return u.descriptors(u.inspect().Processes["fsd"]) }
	u.sh(": >/work/first") // From the first change on, fsd has a checkpoint open.
	idle := held(u)
	closesAll := func(u *user) { u.eventually("fsd has closed every file", func() bool { return held(u) <= idle }) }

	u.run("leaves no file open", func(u *user) {
		u.crashFsdUnnoticed()
		u.eventually("the guest can write", func() bool { return u.try("echo first >/work/one").status == 0 })
		u.sh("echo second >/work/two")
		assert.Equal(u, "first\nsecond\n", u.read("work/one")+u.read("work/two"))
		closesAll(u)
	})
	u.run("leaves no request unanswered", func(u *user) {
		u.kill(u.inspect().Processes["fsd"], syscall.SIGSTOP)
		cmd := u.command("exec", "vm", "sh", "-c", `cat /work/unread &
			until grep -q request_wait_answer /proc/$!/wchan; do :; done
			echo ready
			wait $!`)
		stdout := u.background(cmd)
		u.crashFsdUnnoticed()
		assert.Equal(u, "text", u.expect(stdout, "text"))
		assert.Zero(u, statusOf(cmd))
	})
	u.run("spoils no large read or write", func(u *user) {
		cmd := u.command("exec", "vm", "sh", "-ec", `cp /work/large /tmp; cd /work; : >copy; echo ready
			until [ -e stop ]; do
				dd if=large of=copy bs=1M iflag=direct conv=notrunc 2>/dev/null
				cmp copy /tmp/large
				echo >>/tmp/rounds
			done`)
		u.background(cmd)
		for range 3 {
			rounds := u.try("cat /tmp/rounds").stdout
			u.eventually("another copy is made", func() bool { return u.try("cat /tmp/rounds").stdout != rounds })
			u.crashFsdUnnoticed()
		}
		u.write("work/stop", "")
		require.Zero(u, statusOf(cmd))
		assert.True(u, u.read("work/copy") == string(large))
		closesAll(u)
	})
}
