package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAKeyIsStoredCleanAndRemovedAtOnce(t *testing.T) {
	const key = "made-up-key-0123456789"
	u := newUser(t)
	api := u.serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, key)
	}), "api.test")
	u.write("ca.pem", string(api.CA))
	flags := []string{
		"--secret", fmt.Sprint("KEY@api.test:", api.Port), "--resolve", "api.test=127.0.0.1", "--ca", "ca.pem",
	}
	fetch := fmt.Sprintf(`wget -qO- --header "X-Api-Key: $KEY" https://api.test:%d`, api.Port)
	masked := strings.Repeat("*", len(key))
	lastSeen := func() string { return api.Saw("X-Api-Key")[len(api.Saw(""))-1] }
	stored := func() string {
		return decode[struct{ Value string }](u, u.read(".local/share/quoll/secrets/KEY.json")).Value
	}

	u.run("from stdin and from a command", func(u *user) {
		u.storeSecret("KEY", "\uFEFF"+key+"\r")
		assert.Equal(u, key, stored())
		u.write("notepad.txt", "\xff\xfe"+strings.Join(strings.Split(key+"-2\r\n", ""), "\x00")+"\x00")
		u.must("secret", "set", "KEY", "--command", "cat notepad.txt")
		assert.Equal(u, key+"-2", stored())
	})
	u.run("no rest of a paste reaches the shell", func(u *user) {
		screen := u.openTerminal(".")
		for _, paste := range [][]string{{"paste-buffer"}, {"paste-buffer", "-p"}} {
			screen.enter("clear; quoll secret set KEY")
			screen.await("^Value of KEY:")
			screen.tmux("set-buffer", "made-up-half\ntouch ran\n")
			screen.tmux(paste...)
			screen.await(`(?s)(more than one line|stored in).*host>`)
			screen.enter("echo status $?")
			screen.await("status 125")
			assert.NoFileExists(u, u.path("ran"))
			assert.NotContains(u, screen.screen(), "made-up")
		}
		screen.enter("clear; quoll secret set KEY")
		screen.await("^Value of KEY:")
		screen.tmux("set-buffer", strings.Repeat("a", 5000)+"\n") // More than a terminal's line takes.
		screen.tmux("paste-buffer", "-p")
		screen.await("stored in")
		assert.Len(u, stored(), 5000)
	})
	u.run("from the environment", func(u *user) {
		u.env = append(u.env, "KEY=\uFEFF"+key+"\u200b")
		assert.Equal(u, masked, u.must(slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-c", fetch})...))
		assert.Equal(u, key, lastSeen())
	})
	u.write(".local/share/quoll/secrets/KEY.json", `{"version": 1, "name": "KEY", "value": "\ufeff`+key+`"}`)
	u.boot(flags...)
	u.run("one that was stored with a mark", func(u *user) {
		assert.Equal(u, masked, u.sh(fetch))
		assert.Equal(u, key, lastSeen())
	})
	u.run("a removed key is not sent, is still masked, and can be set again", func(u *user) {
		assert.Contains(u, u.quoll("secret", "rm", "KEY").stderr, "vm no longer sends KEY")
		for range 2 {
			before := len(api.Saw(""))
			assert.Contains(u, u.try(fetch).stderr, "403")
			assert.Len(u, api.Saw(""), before)
			assert.Equal(u, masked, u.sh("KEY=none; "+fetch))
			u.must("update", "vm", "--allow", "other.test")
			u.crash("credd")
		}
		u.storeSecret("KEY", "made-up-second")
		u.sh(fetch)
		assert.Equal(u, "made-up-second", lastSeen())
	})
}
