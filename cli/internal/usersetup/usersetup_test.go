package usersetup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quoll/cli/internal/agentpreset"
	"quoll/internal/settingsfile"
)

const madeUp = "madeup7Kq2Vx9Lm4Rt8Zp3Wn6Yb"

// newSource makes a home directory. A text that starts with an arrow makes a link.
func newSource(t *testing.T, agent string, files map[string]string) Source {
	home, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	t.Setenv("HOME", home)
	for _, name := range []string{"CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME"} {
		t.Setenv(name, "")
	}
	for name, text := range files {
		path := filepath.Join(home, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		text = strings.ReplaceAll(text, "$HOME", home)
		if target, isLink := strings.CutPrefix(text, "->"); isLink {
			require.NoError(t, os.Symlink(target, path))
		} else {
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		}
	}
	preset, err := agentpreset.Find(agent, "agents.toml", nil)
	require.NoError(t, err)
	project := filepath.Join(home, "project")
	require.NoError(t, os.MkdirAll(project, 0o700))
	return Source{Preset: preset, Project: project}
}

func gather(t *testing.T, s Source, servers ...Server) (files map[string]string, leftOut string) {
	setUp, err := s.Gather(Request{WithOwn: true, Servers: servers, Briefing: "briefing"})
	require.NoError(t, err)
	files = map[string]string{}
	for _, f := range setUp.files {
		files[f.name] = string(f.contents)
		assert.NotContains(t, string(f.contents), madeUp, f.name)
	}
	return files, strings.Join(setUp.LeftOut, "\n")
}

func TestLinksAreFollowedIntoARepositoryAndNotOutOfIt(t *testing.T) {
	files, leftOut := gather(t, newSource(t, "claude", map[string]string{
		"diary":                                "private",
		"dotfiles/.git/HEAD":                   "",
		"dotfiles/notes.md":                    "notes",
		"dotfiles/out.md":                      "->../diary",
		"dotfiles/skills/a/SKILL.md":           "skill",
		"dotfiles/skills/a/shared":             "->../../notes.md",
		"dotfiles/skills/a/home":               "->$HOME",
		"dotfiles/skills/out":                  "->$HOME/diary",
		"elsewhere/plain.md":                   "plain",
		".claude/CLAUDE.md":                    "->../dotfiles/notes.md",
		".claude/skills":                       "->$HOME/dotfiles/skills",
		".claude/commands/plain.md":            "->$HOME/elsewhere/plain.md",
		".claude/commands/out.md":              "->$HOME/dotfiles/out.md",
		".claude/commands/login.md":            "->../.credentials.json",
		".claude/.credentials.json":            "{}",
		".claude/plugins/cache/m/p/README.md":  "->$HOME/diary",
		".claude/plugins/cache/m/p/.mcp.json":  "{}",
		".claude/plugins/cache/m/p/.env":       "A=b",
		".claude/plugins/cache/m/p/dangling":   "->nothing",
		".claude/projects/p/conversation.json": "{}",
	}))
	assert.Equal(t, map[string]string{
		".claude/CLAUDE.md":         "notes\n\nbriefing",
		".claude/skills/a/SKILL.md": "skill",
		".claude/skills/a/shared":   "notes",
		".claude/commands/plain.md": "plain",
	}, files)
	assert.Equal(t, 5, strings.Count(leftOut, "it is a link"), leftOut)
}

func TestALoopOfLinksEnds(t *testing.T) {
	_, leftOut := gather(t, newSource(t, "claude", map[string]string{
		".claude/skills/s/a": "->.", ".claude/skills/s/b": "->.",
	}))
	assert.Contains(t, leftOut, "~/.claude/skills/s/a, since it is a link to a folder that holds it")
}

func TestSettingsComeWithoutTheirKeys(t *testing.T) {
	files, leftOut := gather(t, newSource(t, "claude", map[string]string{
		".claude/settings.json": "\xef\xbb\xbf" + `{"model": "opus", "cleanupPeriodDays": 99999999999,
			"env": {"MY_TOKEN": "no-digit-in-this-one"}, "apiKeyHelper": "echo ` + madeUp + `",
			"permissions": {"allow": ["Bash(ls)", "Bash(curl -H 'Authorization: Bearer ` + madeUp + `')"]},
			"statusLine": {"command": "$HOME/.claude/statusline.sh"},
			"hooks": {"Stop": [{"hooks": [{"command": "notify no-digit-in-this-one"}]}]}}`,
		".claude/hooks/notify": "API_KEY='" + madeUp + "'",
		".gitconfig": "[alias]\nco = checkout\nup = !curl https://me:" + madeUp + "@example.test\n" +
			"[color \"diff\"]\nold = red\n[core]\nexcludesFile = ~/ignored\npager = less\n" +
			"[http]\nextraHeader = " + madeUp,
		"ignored": "*.swp",
	}))
	assert.JSONEq(t, `{"model": "opus", "cleanupPeriodDays": 99999999999, "permissions": {"allow": ["Bash(ls)"]},
		"statusLine": {"command": "@GUEST_HOME@/.claude/statusline.sh"}, "hooks": {"Stop": []}}`,
		files[".claude/settings.json"])
	assert.Equal(t, "[alias]\n\tco = \"checkout\"\n[color \"diff\"]\n\told = \"red\"\n", files[".config/git/config"])
	assert.Equal(t, "*.swp", files[".config/git/ignore"])
	assert.Contains(t, leftOut, "~/.claude/hooks/notify, which seems to hold a key")
}

func TestExamplesAreNotTakenForKeys(t *testing.T) {
	for _, text := range []string{
		"export API_KEY=your_api_key_goes_here", "Authorization: Bearer $GITHUB_TOKEN",
		"sk-ant-xxxxxxxxxxxxxxxxxxxxxxxxxxx1",
		"see task-2024-migrate-the-billing-service", "https://user:password@example.test", "git@example.test:a/b",
	} {
		assert.False(t, keyFinder{}.isIn(text), text)
	}
}

func TestAKeyIsFoundInAnyText(t *testing.T) {
	forms := []string{"sk-ant-%", "ghp_%", "Bearer %", `"apiKey": "%"`, "--token %", "TOKEN=%", "https://a:%@b"}
	rapid.Check(t, func(t *rapid.T) {
		key := strings.Replace(rapid.SampledFrom(forms).Draw(t, "form"), "%", madeUp, 1)
		require.True(t, keyFinder{}.isIn(rapid.String().Draw(t, "before")+" "+key+" "+rapid.String().Draw(t, "after")))
	})
}

func FuzzSettings(f *testing.F) {
	f.Add("a.json", `{"hooks": [{"a": ["Bearer `+madeUp+`"]}], "\u0130": "key"}`)
	f.Add("a.toml", "[a]\ntoken = '"+madeUp+"'")
	f.Fuzz(func(t *testing.T, name, text string) {
		table, err := settingsfile.Parse(name, []byte(text))
		if err != nil {
			return
		}
		settingsfile.Drop(table, keyFinder{}.isInSetting)
		settingsfile.Each(table, func(name, text string) { require.False(t, keyFinder{}.isInSetting(name, text)) })
	})
}

func TestServersInEachAgentsForm(t *testing.T) {
	t.Setenv("FROM_ENV", madeUp)
	for agent, test := range map[string]struct{ file, text, copy, want string }{
		"claude": {".claude.json", `{"mcpServers": {
			"local": {"command": "run", "env": {"A": "b", "MY_PAT": "` + madeUp + `"}}},
			"projects": {"$HOME/project": {"mcpServers": {"remote": {"type": "http", "url": "https://mcp.test/v1",
			"headers": {"Authorization": "Bearer ${FROM_ENV}"}}}}}}`,
			".claude/quoll-mcp.json", `"Authorization": "Bearer \$\{MCP_REMOTE_\w{6}\}"`},
		"codex": {".codex/config.toml", "[mcp_servers.local]\ncommand = 'run'\n" +
			"env = {A = 'b', MY_PAT = '" + madeUp + "'}\n" +
			"[mcp_servers.remote]\nurl = 'https://mcp.test/v1'\nbearer_token_env_var = 'FROM_ENV'",
			".codex/config.toml", `bearer_token_env_var = 'MCP_REMOTE_\w{6}'`},
	} {
		s := newSource(t, agent, map[string]string{test.file: test.text})
		servers, err := s.Servers()
		require.NoError(t, err)
		remote, err := s.Prepare(servers["remote"])
		require.NoError(t, err)
		local, err := s.Prepare(servers["local"])
		require.NoError(t, err)
		assert.Equal(t, "mcp.test:443", remote.Grant)
		assert.Equal(t, madeUp, remote.Keys[0].Value)
		assert.Equal(t, []string{"MY_PAT"}, local.LeftOut)
		files, _ := gather(t, s, remote.Server, local.Server)
		assert.Regexp(t, test.want, files[test.copy])

		for _, server := range []Server{
			{URL: "https://mcp.test/" + madeUp},
			{URL: "http://mcp.test", Headers: map[string]string{"X-Key": madeUp}},
			{Command: "run", Args: []string{"--api-key", madeUp}},
		} {
			_, err := s.Prepare(server)
			require.ErrorContains(t, err, "key")
			assert.NotContains(t, err.Error(), madeUp)
		}
	}
}
