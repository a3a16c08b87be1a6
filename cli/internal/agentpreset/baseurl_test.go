package agentpreset

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
)

// newHome has those files, and none of the caller's variables.
func newHome(t *testing.T, files map[string]string) string {
	home, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	t.Setenv("HOME", home)
	for _, name := range []string{
		"CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME",
		"ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL",
	} {
		t.Setenv(name, "")
	}
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(home, name), []byte(text), 0o600))
	}
	return home
}

func builtIn(t *testing.T, name string) Preset {
	p, err := Find(name, "", nil)
	require.NoError(t, err)
	return p
}

func TestTheUsersBaseURL(t *testing.T) {
	const providers = "\n[model_providers.work]\nbase_url = 'https://file.test/v1'\nenv_key = 'OPENAI_API_KEY'\n" +
		"[model_providers.azure]\nbase_url = 'https://azure.test'\nenv_key = 'AZURE_KEY'\n"
	const (
		savedOnWindows = "\ufeff{\"env\": {\"N\": 1, \"ANTHROPIC_BASE_URL\": \"https://file.test:8443\"}}\r\n"
		codexBaseURL   = "openai_base_url = 'https://file.test/v1'\nmodel = 'a'"
		codexProfile   = "profile = 'a'\n[profiles.a]\nmodel_provider = 'work'"
		untidyDotenv   = "odd line\r\n# GOOGLE_GEMINI_BASE_URL=https://old.test\r\n" +
			"export GOOGLE_GEMINI_BASE_URL=\"https://file.test\" # work\r\n"
	)
	for _, c := range []struct{ agent, variable, file, text, want string }{
		{"claude", " HTTPS://Env.test:443/a//b/ ", "", "", "https://env.test/a/b"},
		{"claude", "https://api.anthropic.com/", "", "", ""},
		{"claude", "https://env.test", ".claude/settings.json", savedOnWindows, "https://file.test:8443"},
		{"claude", "", ".claude/settings.json", "{not json", ""},
		{"claude", "", "project/.claude/settings.json", `{"env": {"ANTHROPIC_BASE_URL": "https://project.test"}}`, ""},
		{"codex", "https://env.test/v1", "", "", "https://env.test/v1"},
		{"codex", "", ".codex/config.toml", codexBaseURL, "https://file.test/v1"},
		{"codex", "", ".codex/config.toml", "model_provider = 'work'" + providers, "https://file.test/v1"},
		{"codex", "", ".codex/config.toml", codexProfile + providers, "https://file.test/v1"},
		{"codex", "", ".codex/config.toml", "model_provider = 'azure'" + providers, ""},
		{"gemini", "", ".gemini/.env", untidyDotenv, "https://file.test"},
		{"gemini", "https://env.test", ".env", "GOOGLE_GEMINI_BASE_URL=https://file.test", "https://env.test"},
		{"gemini", "", ".env/bin/python", "", ""},
	} {
		files := map[string]string{}
		if c.file != "" {
			files[c.file] = c.text
		}
		p, home := builtIn(t, c.agent), newHome(t, files)
		t.Setenv(p.BaseURLVariable, c.variable)
		isKey := func(secret config.Secret) bool { return strings.HasSuffix(secret.Name, "_API_KEY") }
		base, _, err := p.UsersBaseURL(p.Secrets[slices.IndexFunc(p.Secrets, isKey)].Name, home+"/project")
		require.NoError(t, err, c)
		assert.Equal(t, c.want, base.String(), c)
	}
}

func TestSettingsThatLieInTheProjectAreNotRead(t *testing.T) {
	home := newHome(t, map[string]string{
		"project/claude/settings.json": `{"env": {"ANTHROPIC_BASE_URL": "https://project.test"}}`,
	})
	require.NoError(t, os.Symlink("project/claude", home+"/.claude"))
	for _, folder := range []string{"", home + "/project/claude"} {
		t.Setenv("CLAUDE_CONFIG_DIR", folder)
		base, _, err := builtIn(t, "claude").UsersBaseURL("ANTHROPIC_API_KEY", home+"/project")
		require.NoError(t, err)
		assert.Zero(t, base)
	}
}

func TestABaseURLThatCannotBeUsedIsNeverPassedOver(t *testing.T) {
	for text, cause := range map[string]string{
		`"http://gateway.test"`:              "HTTPS",
		`"gateway.test"`:                     "not a URL",
		`"https://me:made-up@gateway.test"`:  "has a user",
		`"https://gateway.test?key=made-up"`: "a query",
		`"https://localhost:4000"`:           "loopback",
		`"https://*.gateway.test"`:           "one name",
		`"https://public"`:                   "one name",
		`"https://gateway.test", made-up`:    "not JSON",
	} {
		home := newHome(t, map[string]string{".claude/settings.json": `{"env": {"ANTHROPIC_BASE_URL": ` + text + `}}`})
		_, _, err := builtIn(t, "claude").UsersBaseURL("ANTHROPIC_API_KEY", home+"/project")
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "made-up")
	}
}

func TestWhichOriginsAreAnAgentsAPI(t *testing.T) {
	s := config.Spec{
		Secrets: []config.Secret{
			{Name: "OPENAI_API_KEY", Origin: "gateway.test:443"},
			{Name: "TESTS_KEY", Origin: "api.anthropic.com:443"},
		},
		Env: []string{"OPENAI_BASE_URL=https://gateway.test/team/v1/"},
	}
	codex := builtIn(t, "codex")
	assert.Equal(t, []config.API{
		{Origin: "gateway.test:443", Kind: "openai", Base: "/team/v1"},
		{Origin: "api.openai.com:443", Kind: "openai", Base: "/v1"},
	}, codex.APIs(s, false))
	assert.Equal(t, []config.API{
		{Origin: "api.openai.com:443", Kind: "openai", Base: "/v1", OwnLogin: true},
	}, codex.APIs(config.Spec{}, true))
	assert.Equal(t, []config.API{{Origin: "api.anthropic.com:443", Kind: "anthropic"}}, Preset{}.APIs(s, false))

	_, err := Find("claude", "own.toml", []byte("[agent.claude]\napi = 'antropic'"))
	assert.ErrorContains(t, err, "anthropic, openai, google, other")
}

func TestABaseURLHasOneSpelling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const spellings = `https://[a-cA-C]{1,5}\.test\.?(:(443|8443))?(/{1,2}([a-z]{1,3}|\.|%41))*/?`
		text := rapid.StringMatching(spellings).Draw(t, "url")
		base, err := ParseBaseURL(text)
		require.NoError(t, err)
		again, err := ParseBaseURL(base.String())
		require.NoError(t, err)
		require.Equal(t, base, again)
	})
}

func FuzzUsersSettings(f *testing.F) {
	f.Add([]byte(`{"env": {"URL": "https://a.test/b"}}`))
	f.Add([]byte("openai_base_url = 'https://[2001:db8::1]:8443/v1'"))
	f.Add([]byte("export URL='https://a.test'"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, find := range []func([]byte, Preset, string) (string, error){inClaudeSettings, inCodexConfig, inDotenv} {
			text, _ := find(data, Preset{BaseURLVariable: "URL"}, "KEY") // Then there is no text.
			if base, err := ParseBaseURL(text); err == nil {
				part, err := config.NewLayer(setting.Values{config.KeySecret: {"KEY@" + base.Origin}}).Part()
				require.NoError(t, err)
				require.Equal(t, base.Origin, part.Secrets[0].Origin)
			}
		}
	})
}
