// Package agentpreset reads the presets of `quoll agent`, and the user's own settings for those agents.
// It reads no file in a project, since a guest may have written that.
package agentpreset

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/internal/hint"
	"quoll/internal/policy/grant"
	"quoll/internal/settingsfile"
	"quoll/internal/tomlfile"
	"quoll/policies"
)

const version = 1

// ImagePrefix starts the name of an image in which an agent has been installed.
const ImagePrefix = "agent-"

// A Preset says how to install an agent and run it. docs/agents.md explains each key.
type Preset struct {
	Base         string   `toml:"base"`
	Install      string   `toml:"install"`
	InstallAllow []string `toml:"install_allow"`
	Program      string   `toml:"program"`
	Run          string   `toml:"run"`
	Credentials  []string `toml:"credentials"`
	Guide        string   `toml:"guide"`
	LoginAllow   []string `toml:"login_allow"`
	Allow        []string `toml:"allow"`
	Private      []string `toml:"private"`
	Env          []string `toml:"env"`
	NotNeeded    []string `toml:"not_needed"`

	API             string   `toml:"api"`
	APIPaths        []string `toml:"api_paths"`
	APIHeaders      []string `toml:"api_headers"`
	BaseURLVariable string   `toml:"base_url_env"`

	OwnDir         string   `toml:"own_dir"`
	OwnDirVariable string   `toml:"own_dir_env"`
	Copy           []string `toml:"copy"`
	Instructions   string   `toml:"instructions"`
	Settings       string   `toml:"settings"`
	SettingsKeys   []string `toml:"settings_keys"`
	FirstSettings  string   `toml:"first_settings"`
	Indexes        []string `toml:"indexes"`
	MCP            string   `toml:"mcp"`

	Name string `toml:"-"`
	// Secrets are the Credentials, in the order in which they are preferred.
	Secrets []config.Secret `toml:"-"`
}

// Image names the image that the agent's VMs boot.
func (p Preset) Image() string {
	if p.Install == "" {
		return p.Base
	}
	return ImagePrefix + p.Name
}

// Command returns the command line that runs the agent with the user's arguments.
func (p Preset) Command(args []string) []string {
	return append([]string{"sh", "-c", p.Run, p.Name}, args...)
}

// Layer returns the settings that every VM of the agent has.
func (p Preset) Layer() config.Layer {
	return config.NewLayer(setting.Values{
		config.KeyAllow:   p.Allow,
		config.KeyPrivate: p.Private,
		config.KeyEnv:     p.Env,
	})
}

// Owns reports whether a secret is one of the agent's credentials, for whatever host.
func (p Preset) Owns(secret config.Secret) bool {
	return slices.ContainsFunc(p.Secrets, func(own config.Secret) bool { return own.Name == secret.Name })
}

type document struct {
	Version int               `toml:"version"`
	Agents  map[string]Preset `toml:"agent"`
}

func parse(name string, data []byte) (document, tomlfile.File, error) {
	d := document{Version: version}
	file, err := tomlfile.Decode(name, data, &d)
	if err != nil {
		return d, file, hint.Wrap(err, "an agent is a table [agent.NAME] with base, install, run and credentials")
	}
	return d, file, file.CheckVersion(d.Version, version)
}

// Find returns a built-in preset, or one from the user's file. The keys in that file replace the built-in ones.
func Find(name, userFile string, userData []byte) (Preset, error) {
	builtIn, _, err := parse("agents.toml", policies.Agents)
	if err != nil {
		return Preset{}, err
	}
	users, file, err := parse(userFile, userData)
	if err != nil {
		return Preset{}, err
	}
	name = strings.ToLower(name)
	p, found := builtIn.Agents[name]
	where := "agents.toml"
	known := slices.Collect(maps.Keys(builtIn.Agents))
	for key, override := range users.Agents {
		known = config.Union(known, strings.ToLower(key))
		if strings.ToLower(key) == name {
			p = p.overriddenBy(override)
			found = true
			where = file.Where("agent."+key, 0)
		}
	}
	if !found {
		slices.Sort(known)
		return p, hint.Wrapf(fmt.Errorf("there is no agent named %q", name),
			"use %s, or define it in %s", strings.Join(known, ", "), userFile)
	}
	p.Name = name
	p.Base = cmp.Or(p.Base, config.BaseImage)
	if err := p.check(); err != nil {
		return p, fmt.Errorf("%s: [agent.%s]: %w", where, name, err)
	}
	return p, nil
}

// BuiltInBases returns the images that the built-in presets start from.
func BuiltInBases() (names []string) {
	builtIn, _, _ := parse("agents.toml", policies.Agents) // Find reports an error in it.
	for _, p := range builtIn.Agents {
		names = config.Union(names, p.Base)
	}
	return names
}

func (p Preset) overriddenBy(override Preset) Preset {
	p.Base = cmp.Or(override.Base, p.Base)
	p.Install = cmp.Or(override.Install, p.Install)
	p.Run = cmp.Or(override.Run, p.Run)
	if !slices.Contains(strings.Fields(p.Run), p.Program) {
		p.Program = "" // The user's script does not look for it on the PATH.
	}
	p.Program = cmp.Or(override.Program, p.Program)
	p.Guide = cmp.Or(override.Guide, p.Guide)
	p.API = cmp.Or(override.API, p.API)
	p.BaseURLVariable = cmp.Or(override.BaseURLVariable, p.BaseURLVariable)
	p.OwnDir = cmp.Or(override.OwnDir, p.OwnDir)
	p.OwnDirVariable = cmp.Or(override.OwnDirVariable, p.OwnDirVariable)
	p.Instructions = cmp.Or(override.Instructions, p.Instructions)
	p.Settings = cmp.Or(override.Settings, p.Settings)
	p.FirstSettings = cmp.Or(override.FirstSettings, p.FirstSettings)
	p.MCP = cmp.Or(override.MCP, p.MCP)

	p.InstallAllow = listOr(override.InstallAllow, p.InstallAllow)
	p.Credentials = listOr(override.Credentials, p.Credentials)
	p.LoginAllow = listOr(override.LoginAllow, p.LoginAllow)
	p.Allow = listOr(override.Allow, p.Allow)
	p.Private = listOr(override.Private, p.Private)
	p.Env = listOr(override.Env, p.Env)
	p.APIPaths = listOr(override.APIPaths, p.APIPaths)
	p.APIHeaders = listOr(override.APIHeaders, p.APIHeaders)
	p.NotNeeded = listOr(override.NotNeeded, p.NotNeeded)
	p.Copy = listOr(override.Copy, p.Copy)
	p.SettingsKeys = listOr(override.SettingsKeys, p.SettingsKeys)
	p.Indexes = listOr(override.Indexes, p.Indexes)
	return p
}

// listOr returns the first list if it was given, even as an empty one.
func listOr(given, otherwise []string) []string {
	if given != nil {
		return given
	}
	return otherwise
}

// check also fills in Secrets.
func (p *Preset) check() error {
	// A file that was saved on Windows has carriage returns in its scripts.
	p.Install = strings.ReplaceAll(p.Install, "\r\n", "\n")
	p.Run = strings.ReplaceAll(p.Run, "\r\n", "\n")
	if strings.TrimSpace(p.Run) == "" {
		return errors.New(`give it a script to run, such as run = 'exec my-agent "$@"'`)
	}
	if err := config.CheckVMName(p.Name); err != nil {
		return err
	}
	if p.Program != "" && config.CheckVMName(p.Program) != nil {
		return fmt.Errorf("program must be the name of a command, with no path, and not %q", p.Program)
	}
	layer := p.Layer()
	layer.Values[config.KeyImage] = []string{p.Base}
	layer.Values[config.KeySecret] = p.Credentials
	layer.Values[config.KeyAllow] = slices.Concat(p.Allow, p.InstallAllow, p.LoginAllow, p.NotNeeded)
	part, err := layer.Part()
	if err != nil {
		return err
	}
	p.Secrets = part.Secrets
	if err := p.checkOwnSetUp(); err != nil {
		return err
	}
	return p.checkAPI()
}

// The values of MCP, each of which names where that agent lists its servers, and in what form.
const (
	ClaudeMCP = "claude"
	CodexMCP  = "codex"
	GeminiMCP = "gemini"
)

func (p *Preset) checkOwnSetUp() error {
	for _, path := range slices.Concat([]string{p.OwnDir, p.Instructions, p.Settings}, p.Copy, p.Indexes) {
		if path != "" && !filepath.IsLocal(strings.TrimPrefix(path, "~/")) {
			return fmt.Errorf("%q must be a path inside own_dir, or start with ~/", path)
		}
	}
	if !slices.Contains([]string{"", ClaudeMCP, CodexMCP, GeminiMCP}, p.MCP) {
		return fmt.Errorf("mcp must be claude, codex or gemini, not %q", p.MCP)
	}
	if _, err := settingsfile.Parse(p.Settings, []byte(p.FirstSettings)); err != nil {
		return fmt.Errorf("first_settings: %w", err)
	}
	return nil
}

// Needs reports false for a host and port that the agent tries by itself, and works without.
func (p Preset) Needs(target string) bool {
	tried, err := grant.Parse(target)
	return err != nil || !slices.ContainsFunc(p.NotNeeded, func(text string) bool {
		notNeeded, _ := grant.Parse(text) // It has been checked.
		return tried.Within([]grant.Grant{notNeeded})
	})
}
