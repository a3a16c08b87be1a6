package agentpreset

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/joho/godotenv"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"quoll/cli/internal/config"
	"quoll/internal/readfile"
	"quoll/internal/tomlfile"
)

// This file reads where the user's own installation of an agent sends a key. No message quotes those
// settings, since they hold keys too.

// A baseURLSource is one place that may name a base URL.
type baseURLSource struct {
	// file is empty for the environment.
	file string
	// find returns nothing if the file names none for that credential.
	find func(data []byte, p Preset, credential string) (string, error)
}

// baseURLSources are in the order of the agent's own preference.
func (p Preset) baseURLSources() []baseURLSource {
	home, environment := os.Getenv("HOME"), baseURLSource{}
	switch p.BaseURLVariable {
	case "":
		return nil
	case "ANTHROPIC_BASE_URL":
		folder := cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), filepath.Join(home, ".claude"))
		return []baseURLSource{{filepath.Join(folder, "settings.json"), inClaudeSettings}, environment}
	case "OPENAI_BASE_URL":
		folder := cmp.Or(os.Getenv("CODEX_HOME"), filepath.Join(home, ".codex"))
		return []baseURLSource{{filepath.Join(folder, "config.toml"), inCodexConfig}, environment}
	case "GOOGLE_GEMINI_BASE_URL":
		folder := cmp.Or(os.Getenv("GEMINI_CLI_HOME"), home)
		return []baseURLSource{
			environment,
			{filepath.Join(folder, ".gemini", ".env"), inDotenv},
			{filepath.Join(folder, ".env"), inDotenv},
		}
	}
	return []baseURLSource{environment}
}

// UsersBaseURL returns where the user's environment or home settings send a credential, and which of
// them says so. The URL is zero if it goes to the provider. No file in the project's folder is read.
func (p Preset) UsersBaseURL(credential, project string) (_ BaseURL, source string, _ error) {
	for _, s := range p.baseURLSources() {
		source = cmp.Or(s.file, "$"+p.BaseURLVariable)
		text, err := s.read(p, credential, project)
		if err != nil {
			return BaseURL{}, source, fmt.Errorf("cannot tell where %s sends %s: %w", source, credential, err)
		}
		//guard:gateway-key true
		if strings.TrimSpace(text) == "" {
			continue
		}
		base, err := ParseBaseURL(text)
		if err != nil {
			return BaseURL{}, source, fmt.Errorf("cannot send %s to the base URL in %s: %w", credential, source, err)
		}
		if base.isProviders(p) {
			return BaseURL{}, source, nil
		}
		return base, source, nil
	}
	return BaseURL{}, "", nil
}

func (s baseURLSource) read(p Preset, credential, project string) (string, error) {
	if s.file == "" {
		return os.Getenv(p.BaseURLVariable), nil
	}
	path, err := filepath.Abs(s.file)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	if _, inProject := config.Within(project, path); inProject {
		return "", nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() { // Python's users have a folder named .env.
		return "", nil
	}
	data, err := readfile.Regular(path, readfile.MaxSettings)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return "", err
	}
	// A file that has nothing to say here may be in any state.
	if !strings.Contains(strings.ToLower(string(data)), "base_url") {
		return "", nil
	}
	return s.find(data, p, credential)
}

func inClaudeSettings(data []byte, p Preset, _ string) (string, error) {
	var settings struct {
		Env map[string]json.RawMessage `json:"env"`
	}
	var url string
	err := json.Unmarshal(data, &settings)
	if value, found := settings.Env[p.BaseURLVariable]; found && err == nil {
		err = json.Unmarshal(value, &url)
	}
	if err != nil {
		return "", errors.New("it is not JSON with text for that variable under env")
	}
	return url, nil
}

func inCodexConfig(data []byte, _ Preset, credential string) (string, error) {
	type choice struct {
		Provider string `toml:"model_provider"`
	}
	var config struct {
		Provider      string            `toml:"model_provider"`
		OpenAIBaseURL string            `toml:"openai_base_url"`
		Profile       string            `toml:"profile"`
		Profiles      map[string]choice `toml:"profiles"`
		Providers     map[string]struct {
			BaseURL        string `toml:"base_url"`
			Variable       string `toml:"env_key"`
			UsesOpenAIAuth bool   `toml:"requires_openai_auth"`
		} `toml:"model_providers"`
	}
	if tomlfile.DecodeKnown("config.toml", data, &config) != nil {
		return "", errors.New("it is not TOML that Codex would read")
	}
	chosen := config.Providers[cmp.Or(config.Profiles[config.Profile].Provider, config.Provider)]
	if chosen.BaseURL != "" && (chosen.Variable == credential || chosen.Variable == "" && chosen.UsesOpenAIAuth) {
		return chosen.BaseURL, nil
	}
	return config.OpenAIBaseURL, nil
}

// inDotenv parses only the lines that name the variable, since the library refuses lines that Gemini passes over.
func inDotenv(data []byte, p Preset, _ string) (url string, _ error) {
	for line := range strings.Lines(string(data)) {
		if !strings.Contains(line, p.BaseURLVariable) {
			continue
		}
		variables, err := godotenv.Unmarshal(line)
		if err != nil {
			return "", fmt.Errorf("its line with %s is not NAME=VALUE", p.BaseURLVariable)
		}
		if value, found := variables[p.BaseURLVariable]; found {
			url = value
		}
	}
	return url, nil
}
