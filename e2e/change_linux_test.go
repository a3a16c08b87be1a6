package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

// crash kills one of vm's daemons, and returns once another has taken its place.
func (u *user) crash(role string) {
	old := u.inspect().Processes[role]
	u.kill(old, syscall.SIGKILL)
	u.eventually("a new "+role, func() bool {
		pid := u.inspect().Processes[role]
		return pid != old && pid != 0
	})
}

func TestGrantsChangeWhileAVMRuns(t *testing.T) {
	u := newUser(t)
	server := u.serve("0.0.0.0", mock.Say("reached"))
	var open atomic.Int32
	held := u.listen(func(conn net.Conn) {
		open.Add(1)
		defer open.Add(-1)
		fmt.Fprintln(conn, "ready")
		echo(conn)
	})
	u.resolver(map[string]string{"a.test.": "203.0.113.1"})
	first, second := fmt.Sprint("10.99.0.1:", held), fmt.Sprint("10.99.0.2:", held)
	name := fmt.Sprint("a.test:", server.Port)
	u.boot("--allow", first)
	reaches := func(u *user) bool {
		before := server.Connections()
		u.try(fetch("a.test", server.Port))
		return server.Connections() > before
	}
	floorHas := func(u *user, text string) bool { return strings.Contains(u.quoll("doctor").stdout, text) }

	u.run("allow works at once", func(u *user) {
		assert.False(u, reaches(u))
		assert.False(u, floorHas(u, "10.99.0.2"))
		u.must("allow", "vm", name, second)
		assert.True(u, reaches(u))
		assert.True(u, floorHas(u, "10.99.0.2"))
		assert.Contains(u, u.journalled(audit.EventChange), audit.Event{
			Kind:   audit.EventChange,
			Reason: "allow " + name + " " + second,
		})
	})
	u.run("revoke closes what it allowed, and nothing else", func(u *user) {
		u.sh(fmt.Sprint("sleep 10000 | nc 10.99.0.1 ", held, " &"))
		cmd := u.command("exec", "vm", "nc", "10.99.0.2", fmt.Sprint(held))
		stdin, _ := cmd.StdinPipe()
		stdout := u.background(cmd)
		defer func() {
			_ = cmd.Process.Kill() // It may have ended.
			statusOf(cmd)
		}()
		u.eventually("both are open", func() bool { return open.Load() == 2 })
		u.must("revoke", "vm", first)
		u.eventually("one is closed", func() bool { return open.Load() == 1 })
		fmt.Fprintln(stdin, "still here")
		u.expect(stdout, "still here\n")
		assert.False(u, floorHas(u, "10.99.0.1"))
	})
	for _, restart := range []struct {
		of string
		do func(*user)
	}{
		{"netd", func(u *user) { u.crash("netd") }},
		{"the VM", func(u *user) {
			u.must("stop", "vm")
			u.must("start", "vm")
		}},
	} {
		u.run("both outlast a restart of "+restart.of, func(u *user) {
			restart.do(u)
			assert.True(u, reaches(u))
			assert.Empty(u, u.try(fmt.Sprint("nc 10.99.0.1 ", held, " </dev/null")).stdout)
			assert.Equal(u, "ready\n", u.sh(fmt.Sprint("nc 10.99.0.2 ", held, " </dev/null")))
		})
	}
}

func TestTheNetworkComesBackAfterNetdIsKilled(t *testing.T) {
	u := newUser(t)
	var sending atomic.Int32
	server := u.serve("0.0.0.0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/large" {
			fmt.Fprint(w, "reached")
			return
		}
		_, _ = io.Copy(w, randomBytes(1<<20))
		sending.Add(1)
		defer sending.Add(-1)
		_, _ = io.Copy(w, randomBytes(1<<30))
	}))
	u.resolver(map[string]string{"a.test.": "203.0.113.1"})
	u.boot("--allow", fmt.Sprint("a.test:", server.Port))
	for range 20 {
		u.sh(fetch("a.test", server.Port) + "/large >/dev/null 2>&1 &")
		u.eventually("a transfer", func() bool { return sending.Load() == 1 })
		u.crash("netd")
		u.eventually("the transfer ends", func() bool { return sending.Load() == 0 })
		assert.Equal(u, "reached", u.sh(fetch("a.test", server.Port)))
	}
	assert.GreaterOrEqual(u, len(u.journalled(audit.EventRestart)), 20)
}
