package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
)

const (
	ownSkill = "---\nname: skill-marker\ndescription: Use it when asked.\n---\nSay so.\n"

	// localServer is an MCP server for sh -c.
	localServer = `while read -r line; do
		id=$(printf %s "$line" | grep -o '"id":[^,}]*' | head -n 1)
		case $line in
		*'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},` +
		`"serverInfo":{"name":"local","version":"1"}}' ;;
		*'"tools/list"'*) result='{"tools":[{"name":"local_marker","inputSchema":{"type":"object"}}]}' ;;
		*) result= ;;
		esac
		if [ -n "$result" ]; then echo '{"jsonrpc":"2.0",'"$id"',"result":'"$result"'}'
		elif [ -n "$id" ]; then echo '{"jsonrpc":"2.0",'"$id"',"error":{"code":-32601,"message":"no"}}'; fi
	done`
)

// An ownSetUp is one agent as its user has it. In its files, KEY stands for a made-up key, and LOCAL for localServer.
type ownSetUp struct {
	name, variable, host string
	files                map[string]string

	// first starts a conversation, and resume goes on with the last.
	first, resume []string
	hasMCP        bool
}

var ownSetUps = []ownSetUp{
	{
		name: "claude", variable: "ANTHROPIC_API_KEY", host: "api.anthropic.com", hasMCP: true,
		first: []string{"-p", "first-prompt"}, resume: []string{"--continue", "-p", "go on"},
		files: map[string]string{
			".claude/CLAUDE.md":                    "instructions-marker",
			".claude/skills/skill-marker/SKILL.md": ownSkill,
			".claude/skills/skill-marker/.env":     "TOKEN=KEY",
			".claude/.credentials.json":            `{"claudeAiOauth": {"accessToken": "KEY"}}`,
			".claude/history.jsonl":                `{"display": "KEY"}`,
			".claude/settings.local.json":          `{"env": {"A": "KEY"}}`,
			".claude/settings.json": `{"env": {"A": "KEY"}, "apiKeyHelper": "echo KEY",
				"permissions": {"allow": ["Bash(ls)", "Bash(curl -H 'Authorization: Bearer KEY':*)"]}}`,
			".claude.json": `{"primaryApiKey": "KEY", "mcpServers": {
				"remote": {"type": "http", "url": "https://mcp.test/mcp", "headers": {"Authorization": "Bearer KEY"}},
				"local": {"command": "sh", "args": ["-c", LOCAL], "env": {"SOME_TOKEN": "KEY"}},
				"unasked": {"command": "unasked", "args": ["KEY"]}}}`,
		},
	},
	{
		name: "codex", variable: "OPENAI_API_KEY", host: "api.openai.com", hasMCP: true,
		first:  []string{"exec", "--skip-git-repo-check", "first-prompt"},
		resume: []string{"exec", "--skip-git-repo-check", "resume", "--last", "go on"},
		files: map[string]string{
			".codex/AGENTS.md":                     "instructions-marker",
			".agents/skills/skill-marker/SKILL.md": ownSkill,
			".codex/auth.json":                     `{"tokens": {"access_token": "KEY"}}`,
			".codex/config.toml": `model = "gpt-4.1"
				shell_environment_policy.set = {A = "KEY"}
				model_providers.other = {name = "Other", experimental_bearer_token = "KEY"}
				mcp_servers.remote = {url = "https://mcp.test/mcp", http_headers = {Authorization = "Bearer KEY"}}
				mcp_servers.local = {command = "sh", args = ["-c", LOCAL], env = {SOME_TOKEN = "KEY"}}
				mcp_servers.unasked = {command = "unasked", args = ["KEY"]}`,
		},
	},
	{
		name: "opencode", variable: "ANTHROPIC_API_KEY", host: "api.anthropic.com",
		first: []string{"run", "first-prompt"}, resume: []string{"run", "--continue", "go on"},
		files: map[string]string{
			".config/opencode/AGENTS.md":                    "instructions-marker",
			".config/opencode/skills/skill-marker/SKILL.md": ownSkill,
			".config/opencode/opencode.json":                `{"provider": {"a": {"options": {"apiKey": "KEY"}}}}`,
		},
	},
	{
		name: "copilot", variable: "ANTHROPIC_API_KEY", host: "api.anthropic.com",
		first: []string{"-p", "first-prompt"}, resume: []string{"--continue", "-p", "go on"},
		files: map[string]string{
			".copilot/copilot-instructions.md":      "instructions-marker",
			".copilot/skills/skill-marker/SKILL.md": ownSkill,
			".copilot/config.json":                  `{"copilot_tokens": {"a": "KEY"}}`,
		},
	},
}

func TestARealAgentAsItsUserHasIt(t *testing.T) {
	packages := madeWithMicromamba(t, "agents")
	for _, own := range ownSetUps {
		if regexp.MustCompile(*realAgents).MatchString(own.name) {
			t.Run(own.name, func(t *testing.T) { own.test(newUser(t), packages) })
		}
	}
}

func (own ownSetUp) test(u *user, packages string) {
	key := "madeup1" + rand.Text()
	local, _ := json.Marshal(localServer) // Any string can be.
	for name, text := range own.files {
		u.write(name, strings.NewReplacer("KEY", key, "LOCAL", string(local)).Replace(text))
	}
	u.write(".gitconfig", "[alias]\nown = status\n[http]\nextraHeader = Authorization: "+key)
	const hostFiles = "find .claude* .codex .agents .copilot .config/opencode .gitconfig -type f | xargs md5sum"
	before := u.hostSh(".", hostFiles)

	var bodies, atMCP recorder
	model := mock.Model{Script: "git config alias.own >ran", Text: "All done here."}
	remote := mock.MCP("remote_marker")
	api := u.serve("127.0.0.1:443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host == "mcp.test" {
			atMCP.add(r.Header.Get("Authorization"))
			remote.ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body) // The model answers what there is.
		bodies.add(string(body))
		r.Body = io.NopCloser(bytes.NewReader(body))
		model.ServeHTTP(w, r)
	}), own.host, "mcp.test")
	registry, _ := u.npmRegistry(packages)
	u.write("ca.pem", string(api.CA)+string(registry.CA))
	u.write("project/notes.txt", "")
	u.must("image", "import", packages+"/node.tar", "node:22")
	u.storeSecret(own.variable, key)
	env := u.withoutPackageManagers()
	run := func(args []string, flags ...string) result {
		start := []string{"agent", own.name, "--cpus", "1", "--ca", "../ca.pem"}
		cmd := u.inProject("project", slices.Concat(start, flags, []string{"--"}, args)...)
		cmd.Env = env
		r := u.finish(cmd)
		require.Zero(u, r.status, r.stdout+r.stderr)
		require.Contains(u, r.stdout, "All done here.", r.stderr)
		return r
	}

	flags := []string{"--live", "--resolve", own.host + "=127.0.0.1", "--resolve", "mcp.test=127.0.0.1"}
	markers := []string{"instructions-marker", "skill-marker", "quoll allow " + own.name + "-project HOST"}
	if own.hasMCP {
		flags = append(flags, "--mcp", "remote", "--mcp", "local")
		markers = append(markers, "remote_marker", "local_marker")
	}
	r := run(own.first, flags...)
	if own.name != "opencode" { // That one tries npm's registry, which its project may need too.
		assert.NotContains(u, r.stderr, "to allow it")
	}
	sent := strings.Join(bodies.all(), "")
	for _, marker := range markers {
		assert.True(u, strings.Contains(sent, marker), marker)
	}
	assert.Equal(u, "status\n", u.read("project/ran"))
	if own.hasMCP {
		assert.Contains(u, atMCP.all(), "Bearer "+key)
		assert.Contains(u, r.stderr, "not unasked; to bring one in, add --mcp NAME")
	}

	earlier := len(bodies.all())
	u.must("start", own.name+"-project")
	assert.Contains(u, run(own.resume, "--update").stderr, "saving agent-"+own.name)
	assert.True(u, strings.Contains(strings.Join(bodies.all()[earlier:], ""), "first-prompt"), "it has resumed")

	u.must("start", own.name+"-project")
	earlier = len(bodies.all())
	run(own.first, "--settings=false")
	assert.False(u, strings.Contains(strings.Join(bodies.all()[earlier:], ""), "-marker"), "the set-up has stayed")
	u.requireNeverHeld(own.name+"-project", key)
	assert.Equal(u, before, u.hostSh(".", hostFiles))
}

func TestASetUpAndItsServersAreSettingsLikeAnyOther(t *testing.T) {
	u := newUser(t)
	u.write(".config/quoll/agents.toml", `[agent.claude]
		credentials = []
		run = 'cat ~/.claude/CLAUDE.md ~/.claude/quoll-mcp.json; env'`)
	u.write(".claude/CLAUDE.md", "instructions-marker")
	key := "madeup1" + rand.Text()
	u.write(".claude.json", `{"mcpServers": {"open": {"url": "https://open.test"},
		"keyed": {"url": "https://keyed.test/mcp", "headers": {"X-Team-Key": "`+key+`"}}}}`)
	u.write("project/servers.toml", `mcp = ["keyed"]`)
	run := func(flags ...string) result {
		return u.finish(u.inProject("project", append([]string{"agent", "claude", "--image", "base"}, flags...)...))
	}

	assert.Contains(t, run("--mcp", "typo").stderr, "it has keyed, open")
	r := run("-f", "servers.toml", "--mcp", "open")
	assert.Regexp(t, `(?s)instructions-marker.*"X-Team-Key": "\$\{MCP_KEYED_.*MCP_KEYED_\w+=quoll-place`, r.stdout)
	assert.NotContains(t, r.stdout+r.stderr, key)
	assert.Regexp(t, `mcp +keyed open`, u.must("inspect", "claude-project"))

	u.must("update", "claude-project", "--unmcp", "keyed")
	assert.NotContains(t, u.must("inspect", "claude-project"), "keyed")
	assert.Contains(t, u.must("inspect", "claude-project"), "open.test")
	assert.NotContains(t, run("--unmcp", "open").stdout, "open.test")

	u.setLimits("[cap]\nsettings = false\nmcp = []")
	assert.NotContains(t, run().stdout, "instructions-marker")
	assert.Equal(t, 125, run("--mcp", "open").status)
	assert.Equal(t, 125, run("--settings").status)
}
