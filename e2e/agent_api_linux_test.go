package e2e

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// apiUser has the preset claude with a shell in the place of the agent, and one mock for its provider and a gateway.
type apiUser struct {
	*user
	// arrived has the host, path and key of each request that came whole.
	arrived *recorder
}

func newAPIUser(t *testing.T) apiUser {
	u := apiUser{newUser(t), &recorder{}}
	server := u.serve("127.0.0.1:443", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			u.arrived.add(r.Host + r.URL.Path + " " + r.Header.Get("X-Api-Key"))
		}
	}), "api.anthropic.com", "gateway.test")
	u.write("ca.pem", string(server.CA))
	u.write(".config/quoll/agents.toml", "[agent.claude]\nrun = 'exec sh -c \"$1\"'\n")
	u.write("project/notes.txt", "first\n")
	u.storeSecret("ANTHROPIC_API_KEY", "made-up-key")
	return u
}

// defineAsk gives a script `ask URL BODY [KEY]`, which prints an answer's status if it is an error.
const defineAsk = `ask() {
	wget -qO- --header "X-Api-Key: ${3:-$ANTHROPIC_API_KEY}" --header 'Content-Type: application/json' \
		--post-data "$2" "$1" 2>&1 | grep -oE ' [45][0-9][0-9] ' || true
}
`

func (u apiUser) claude(script string, flags ...string) *exec.Cmd {
	return u.inProject("project", slices.Concat([]string{
		"agent", "claude", "--name", "vm", "--review=false", "--image", "base", "--ca", u.path("ca.pem"),
		"--resolve", "api.anthropic.com=127.0.0.1", "--resolve", "gateway.test=127.0.0.1",
	}, flags, []string{"--", defineAsk + script})...)
}

// arrivals returns what comes while act runs.
func (u apiUser) arrivals(act func()) []string {
	before := len(u.arrived.all())
	act()
	return u.arrived.all()[before:]
}

func TestAnAgentReachesOnlyItsAPI(t *testing.T) {
	const (
		honest = `ask https://api.anthropic.com/v1/messages '{}'; `
		search = `ask https://api.anthropic.com/v1/messages/count_tokens ` +
			`'{"tools":[{"type":"web_search_20250305"}]}'; `
		upload    = `ask https://api.anthropic.com/v1/files '{}'; `
		theirs    = `ask https://api.anthropic.com/v1/messages '{}' theirs; `
		all       = honest + search + upload + theirs
		delivered = "api.anthropic.com/v1/messages made-up-key"
	)
	api := newAPIUser(t)
	inVM := func(u *user, script string) []string { return api.arrivals(func() { u.sh(defineAsk + script) }) }

	api.run("another path, key or host is refused, and reported", func(u *user) {
		var r result
		assert.Equal(u, []string{delivered}, api.arrivals(func() { r = u.finish(api.claude(all)) }))
		assert.Equal(u, strings.Repeat(" 403 \n", 3), r.stdout)
		assert.Contains(u, r.stderr, "api.anthropic.com:443 gets all that it reads, under your key only; "+
			"the provider's search and fetch tools are refused")
		assert.Regexp(u, `(?s)blocked POST .*web_search_20250305.*--allow public.*`+
			`blocked POST .*/v1/files.*api_paths.*blocked POST .*--token-in-guest`, r.stderr)
	})
	api.run("it holds for a VM whose record names no API, however that is started", func(u *user) {
		const path = ".local/share/quoll/vms/vm/vm.json"
		record := regexp.MustCompile(`(?s)"apis": \[.*?\],`).ReplaceAllString(u.read(path), "")
		u.write(path, regexp.MustCompile(`"version": \d+`).ReplaceAllString(record, `"version": 2`))
		u.must("start", "vm")
		assert.Equal(u, []string{delivered}, inVM(u, all))
		assert.Empty(u, u.inspect().Pending)
	})
	api.run("a grant of public allows the provider's tools, while it lasts", func(u *user) {
		u.must("allow", "vm", "public")
		assert.Equal(u, []string{"api.anthropic.com/v1/messages/count_tokens made-up-key"},
			inVM(u, search+upload+theirs))
		assert.Equal(u, "1\n", u.succeed(api.claude("echo $QUOLL_PROVIDER_TOOLS")))
		u.must("revoke", "vm", "public")
		assert.Empty(u, inVM(u, search))
		u.crash("credd")
		assert.Equal(u, []string{delivered}, inVM(u, all))
	})
	api.run("--token-in-guest allows another key and no more, and is no grant by itself", func(u *user) {
		cmd := api.claude("ANTHROPIC_API_KEY=theirs; "+search+upload+theirs, "--token-in-guest")
		assert.Equal(u, []string{"api.anthropic.com/v1/messages theirs"},
			api.arrivals(func() { u.succeed(cmd) }))
		u.must("revoke", "vm", "api.anthropic.com:443")
		assert.Empty(u, inVM(u, theirs))
	})
}

func TestAnAgentsKeyGoesWhereTheUserSendsIt(t *testing.T) {
	const everywhere = `ask https://api.anthropic.com/v1/messages '{}'
		ask https://gateway.test/v1/messages '{}'
		ask https://gateway.test/other/v1/messages '{}'
		[ -z "$ANTHROPIC_BASE_URL" ] || ask "$ANTHROPIC_BASE_URL/v1/messages" '{}'`
	api := newAPIUser(t)
	run := func(flags ...string) []string {
		return api.arrivals(func() { api.succeed(api.claude(everywhere, flags...)) })
	}
	requireQuestion := func(cmd *exec.Cmd, hint string) {
		var r result
		require.Empty(t, api.arrivals(func() { r = api.finish(cmd) }))
		require.Equal(t, 125, r.status)
		require.Contains(t, r.stderr, hint)
	}
	atGateway := []string{"gateway.test/team/v1/messages made-up-key"}

	// The environment names a gateway, and with no terminal nobody can agree.
	cmd := api.claude(everywhere)
	cmd.Env = append(slices.Clone(cmd.Env), "ANTHROPIC_BASE_URL=https://gateway.test/team/")
	requireQuestion(cmd, "add --secret ANTHROPIC_API_KEY@gateway.test")
	require.Equal(t, "[]\n", api.must("ls", "--json"))

	// So do the user's settings. Those of the project count for nothing.
	api.write(".claude/settings.json", `{"env": {"ANTHROPIC_BASE_URL": "https://gateway.test/team"}}`)
	api.write("project/.claude/settings.json", `{"env": {"ANTHROPIC_BASE_URL": "https://gateway.test/other"}}`)
	assert.Equal(t, atGateway, run("--secret", "ANTHROPIC_API_KEY@gateway.test"))
	api.write("project/quoll.toml", `env = ["ANTHROPIC_BASE_URL=https://gateway.test/other"]`)
	api.succeed(api.inProject("project", "trust", "--yes"))
	assert.Equal(t, atGateway, run())
	assert.Empty(t, api.arrivals(func() {
		api.succeed(api.claude(`ask https://api.anthropic.com/v1/messages '{}' theirs`, "--allow", "api.anthropic.com"))
	}), "a grant of the provider opened it to other accounts")
	require.NoError(t, os.Remove(api.path("project/quoll.toml")))
	api.succeed(api.inProject("project", "trust", "--yes"))

	// Another VM needs no agreement, but none takes the gateway's key to the provider without one.
	assert.Equal(t, atGateway, run("--name", "second"))
	api.write(".claude/settings.json", "{}")
	for _, name := range []string{"second", "third"} {
		requireQuestion(api.claude(everywhere, "--name", name), "last went to https://gateway.test/team")
	}
	screen := api.openTerminal("project")
	screen.enter(`quoll agent claude --name second -- 'echo "base $ANTHROPIC_BASE_URL."'`)
	screen.await(`Send your real key to api.anthropic.com\? \[y/N\]`)
	screen.enter("y")
	screen.await(`(?s)base \..*0 changes`)
	assert.Equal(t, []string{"api.anthropic.com/v1/messages made-up-key"}, run("--name", "second"))
}
