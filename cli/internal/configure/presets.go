package configure

import (
	"context"
	"fmt"
	"strings"

	"quoll/cli/internal/agentpreset"
	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/preset"
	"quoll/cli/internal/registries"
	"quoll/cli/internal/report"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
	"quoll/internal/policy/grant"
)

// An Expander turns presets into the grants that they stand for, on this machine and for one VM's image.
type Expander struct {
	limits  limits.Limits
	presets preset.Expander
}

// NewExpander returns the Expander for a VM with those settings. The digest names the image's disk,
// if the VM has been made.
func NewExpander(m vm.Manager, s config.Spec, imageDigest string) Expander {
	return Expander{
		limits: m.Limits,
		presets: preset.Expander{
			Host:  registryHost(m, s),
			File:  m.ConfigPath("presets.toml"),
			Image: &imageTools{manager: m, settings: s, digest: imageDigest},
		},
	}
}

func registryHost(m vm.Manager, s config.Spec) registries.Host {
	return registries.Host{State: m.DataDir(), Projects: workdir.Projects(s)}
}

// Grants normalises grants, and expands the presets among them. It tells the user what each preset stands for.
func (e Expander) Grants(ctx context.Context, texts []string) (preset.Result, error) {
	all := preset.Result{Grants: []string{}}
	for _, text := range texts {
		if preset.Is(text) {
			result, err := e.expand(ctx, text)
			if err != nil {
				return all, err
			}
			all.Add(result)
			continue
		}
		g, err := grant.Parse(text)
		if err != nil {
			return all, err
		}
		all.Grants = config.Union(all.Grants, g.String())
	}
	return all, nil
}

func (e Expander) expand(ctx context.Context, text string) (preset.Result, error) {
	result, err := e.presets.Expand(ctx, text)
	if err != nil {
		return result, err
	}
	result.Mirrors = e.limits.CapMirrors(result.Mirrors)
	result.StorageRules = e.limits.CapStorageRules(result.StorageRules)
	if name := strings.TrimSpace(text); result.String() != name {
		report.Say(fmt.Sprintf("%s is %s", name, result))
	}
	for _, warning := range result.Warnings {
		report.Say("warning: " + warning)
	}
	return result, nil
}

// Settings replaces each preset in s by what it stands for.
func (e Expander) Settings(ctx context.Context, s config.Spec) (config.Spec, error) {
	result, err := e.Grants(ctx, s.Allow)
	s.Allow = []string{}
	result.GrantTo(&s)
	return s, err
}

// AgentPreset finds a preset of `quoll agent`, built in or in the user's own file.
func AgentPreset(m vm.Manager, name string) (agentpreset.Preset, error) {
	path := m.ConfigPath("agents.toml")
	data, err := registryHost(m, config.Spec{}).Read(path)
	if err != nil {
		return agentpreset.Preset{}, err
	}
	return agentpreset.Find(name, path, data)
}
