package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

type question struct{ Target string }

func (u *user) questions() []question {
	return decode[[]question](u, u.must("approve", "vm", "--json"))
}

// startUntilAsked starts a script in vm, and returns once a question about the target waits.
func (u *user) startUntilAsked(script, target string) (end func() result) {
	ended := make(chan result, 1)
	cmd := u.command("exec", "-n", "vm", "sh", "-c", script)
	go func() { ended <- u.finish(cmd) }()
	u.eventually("a question about "+target, func() bool { return slices.Contains(u.questions(), question{target}) })
	return func() result { return <-ended }
}

func TestAsking(t *testing.T) {
	u := newUser(t)
	site := u.serve("203.0.113.1:443", mock.Say("the page"), "www.test", "always.test", "never.test")
	lookedUp := u.resolver(map[string]string{
		"www.test.":    "203.0.113.1",
		"always.test.": "203.0.113.1",
		"never.test.":  "203.0.113.1",
	})
	u.write("ca.pem", string(site.CA))
	u.write("tools/notify-send", "#!/bin/sh\necho \"$@\" >>$HOME/notified\n")
	require.NoError(t, os.Chmod(u.path("tools/notify-send"), 0o755))
	u.env = append(u.env, "PATH="+u.path("tools")+":"+os.Getenv("PATH"))
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	u.boot("--image", "debian", "--ca", "ca.pem", "--ask", "--ask-timeout", "2m")
	const fetch = "curl -fsS https://www.test"
	floor := func() string { return u.quoll("doctor", "--json").stdout }

	u.run("once lets through what waits, and no more", func(u *user) {
		end := u.startUntilAsked(fetch, "www.test:443")
		u.eventually("the desktop is told", func() bool {
			told, _ := os.ReadFile(u.path("notified"))
			return bytes.Contains(told, []byte("vm wants to reach www.test:443"))
		})
		assert.Empty(u, lookedUp())
		assert.Zero(u, site.Connections())
		u.must("approve", "vm", "www.test", "once")
		r := end()
		assert.Equal(u, "the page", r.stdout)
		assert.Contains(u, r.stderr, "quoll approve vm")
		assert.NotContains(u, floor(), "443")

		end = u.startUntilAsked(fetch, "www.test:443")
		u.must("approve", "vm", "www.test:443", "no")
		assert.Equal(u, 7, end().status)
		assert.Equal(u, 1, site.Connections())
		u.refused("0 questions wait", "approve", "vm", "www.test", "once")
	})
	u.run("always and never last, and are typed in a terminal", func(u *user) {
		screen := u.openTerminal(".")
		screen.enter("quoll approve vm")
		screen.await("waiting for the questions")
		screen.enter("always") // What is typed before a question is no answer to it.
		end := u.startUntilAsked("curl -fsS https://never.test", "never.test:443")
		screen.await("vm wants to reach never.test:443")
		screen.enter("never")
		assert.Equal(u, 7, end().status)
		end = u.startUntilAsked("curl -fsS https://always.test", "always.test:443")
		screen.await("vm wants to reach always.test:443")
		screen.enter("a")
		assert.Equal(u, "the page", end().stdout)
		assert.Contains(u, floor(), "443")

		u.must("stop", "vm")
		screen.await("vm has stopped")
		u.must("start", "vm")
		asked := len(u.journalled(audit.EventAsk))
		assert.Equal(u, "the page7\n",
			u.try("curl -fsS https://always.test; curl -fsS https://never.test; echo $?").stdout)
		assert.Len(u, u.journalled(audit.EventAsk), asked)
		assert.Len(u, u.journalled(audit.EventApproval), 4)
		u.must("allow", "vm", "never.test:443")
		u.sh("curl -fsS https://never.test")
	})
	u.run("no answer opens what the machine's limits forbid", func(u *user) {
		connections, end := site.Connections(), u.startUntilAsked(fetch, "www.test:443")
		u.setLimits("[cap]\nallow = ['always.test', 'never.test']")
		u.refused("does not allow --allow www.test:443", "approve", "vm", "www.test", "once")
		u.refused("does not allow --allow www.test:443", "approve", "vm", "www.test", "always")
		u.must("approve", "vm", "www.test", "no")
		assert.Equal(u, 7, end().status)
		assert.Equal(u, connections, site.Connections())
	})
	u.run("silence means no", func(u *user) {
		connections := site.Connections()
		u.must("update", "vm", "--ask-timeout", "1")
		assert.Equal(u, 7, u.try(fetch).status)
		unanswered := audit.Event{Kind: audit.EventAsk, Target: "www.test:443", Reason: "no answer"}
		assert.Contains(u, u.journalled(audit.EventAsk), unanswered)
		assert.Equal(u, connections, site.Connections())
		u.must("update", "vm", "--ask=false")
		assert.Equal(u, 6, u.try(fetch).status)
		u.refused("quoll update vm --ask", "approve", "vm")
	})
}
