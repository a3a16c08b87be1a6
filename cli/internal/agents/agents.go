// Package agents reads the presets of `quoll agent`.
package agents

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"quoll/cli/internal/config"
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
	Run          string   `toml:"run"`
	Credentials  []string `toml:"credentials"`
	Guide        string   `toml:"guide"`
	LoginAllow   []string `toml:"login_allow"`
	Allow        []string `toml:"allow"`
	Private      []string `toml:"private"`
	Env          []string `toml:"env"`

	API             string   `toml:"api"`
	APIPaths        []string `toml:"api_paths"`
	APIHeaders      []string `toml:"api_headers"`
	BaseURLVariable string   `toml:"base_url_env"`

	Name string `toml:"-"`
	// Secrets are the Credentials, in the order in which they are preferred.
	Secrets []config.Secret `toml:"-"`
}

// Image is what the agent's VMs boot.
func (p Preset) Image() string {
	if p.Install == "" {
		return p.Base
	}
	return ImagePrefix + p.Name
}

// Command runs the agent with the user's arguments.
func (p Preset) Command(args []string) []string {
	return append([]string{"sh", "-c", p.Run, p.Name}, args...)
}

// Layer is what every VM of the agent has.
func (p Preset) Layer() config.Layer {
	return config.Layer{Allow: p.Allow, Private: p.Private, Env: p.Env}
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
		return d, file, fmt.Errorf("%w\nhint: an agent is a table [agent.NAME] with base, install, run and credentials", err)
	} else if err := file.CheckVersion(d.Version, version); err != nil {
		return d, file, err
	}
	return d, file, nil
}

// Find returns a built-in preset, or one of those in the user's file, whose keys come first.
func Find(name, ownFile string, ownData []byte) (Preset, error) {
	builtIn, _, builtInErr := parse("agents.toml", policies.Agents)
	own, file, err := parse(ownFile, ownData)
	if err := cmp.Or(builtInErr, err); err != nil {
		return Preset{}, err
	}
	name = strings.ToLower(name)
	p, found := builtIn.Agents[name]
	where, known := "agents.toml", slices.Collect(maps.Keys(builtIn.Agents))
	for key, over := range own.Agents {
		if known = config.Union(known, strings.ToLower(key)); strings.ToLower(key) == name {
			p, found, where = p.under(over), true, file.Where("agent."+key, 0)
		}
	}
	if slices.Sort(known); !found {
		return p, fmt.Errorf("there is no agent named %q\nhint: use %s, or define it in %s", name, strings.Join(known, ", "), ownFile)
	}
	p.Name, p.Base = name, cmp.Or(p.Base, config.BaseImage)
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

func (p Preset) under(over Preset) Preset {
	p.Base, p.Install, p.Run, p.Guide = cmp.Or(over.Base, p.Base), cmp.Or(over.Install, p.Install), cmp.Or(over.Run, p.Run), cmp.Or(over.Guide, p.Guide)
	p.API, p.BaseURLVariable = cmp.Or(over.API, p.API), cmp.Or(over.BaseURLVariable, p.BaseURLVariable)
	for list, own := range map[*[]string][]string{
		&p.InstallAllow: over.InstallAllow, &p.Credentials: over.Credentials, &p.LoginAllow: over.LoginAllow,
		&p.Allow: over.Allow, &p.Private: over.Private, &p.Env: over.Env, &p.APIPaths: over.APIPaths, &p.APIHeaders: over.APIHeaders,
	} {
		if own != nil {
			*list = own
		}
	}
	return p
}

func (p *Preset) check() error {
	// A file that was saved on Windows has carriage returns in its scripts.
	p.Install, p.Run = strings.ReplaceAll(p.Install, "\r\n", "\n"), strings.ReplaceAll(p.Run, "\r\n", "\n")
	if strings.TrimSpace(p.Run) == "" {
		return errors.New(`give it a script to run, such as run = 'exec my-agent "$@"'`)
	}
	all := p.Layer()
	all.Image, all.Secret, all.Allow = p.Base, p.Credentials, slices.Concat(p.Allow, p.InstallAllow, p.LoginAllow)
	part, err := all.Part()
	p.Secrets = part.Secrets
	return cmp.Or(config.CheckVMName(p.Name), err, p.checkAPI())
}
