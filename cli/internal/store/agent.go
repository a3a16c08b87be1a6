package store

import (
	"maps"
	"slices"

	"quoll/cli/internal/agentpreset"
	"quoll/cli/internal/config"
)

// An Agent is what `quoll agent` remembers of a VM that it made.
type Agent struct {
	Preset  string `json:"preset"`
	Project string `json:"project"`
	// FromFile is the part of the VM's settings that the project's file gave.
	FromFile config.Spec `json:"from_file"`
	// Review says that the VM's changes are held for review, whatever that file says.
	Review       bool `json:"review"`
	TokenInGuest bool `json:"token_in_guest"`
	// BaseURL is where the user's own settings sent the agent's key when it last started. Empty is the provider.
	BaseURL string `json:"base_url,omitempty"`

	// SetUpDone is the digest of the commands that have run once in the VM, and of the image that it had then.
	SetUpDone string `json:"setup_done,omitempty"`

	// FromMCP has, by its name, the part of the VM's settings that each MCP server gave.
	FromMCP map[string]config.Spec `json:"from_mcp,omitempty"`
}

// FollowServers gives an agent's VM the grants and keys of those MCP servers, in the place of what the last ones gave.
func (r *Record) FollowServers(parts map[string]config.Spec) {
	isSame := func(a, b config.Spec) bool { return len(config.Differences(a, b)) == 0 }
	if maps.EqualFunc(r.Agent.FromMCP, parts, isSame) {
		return
	}
	for _, part := range r.Agent.FromMCP {
		r.Settings = r.Settings.Minus(part)
	}
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		r.Settings = r.Settings.Plus(parts[name])
	}
	r.Agent = new(*r.Agent)
	r.Agent.FromMCP = parts
}

// fillAPIs gives an agent's VM its preset's APIs if the record names none, as records before version 5 do not. The VM
// is then held to those APIs whichever command starts it.
func (r *Record) fillAPIs() error {
	if r.Agent == nil || len(r.Settings.APIs) > 0 {
		return nil
	}
	preset, err := agentpreset.Presumed(r.Agent.Preset)
	r.Settings.APIs = preset.APIs(r.Settings, r.Agent.TokenInGuest)
	return err
}
