package store

import (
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

	// NoSettings says that the user's own set-up stays out.
	NoSettings bool `json:"no_settings,omitempty"`
	// MCP names the user's MCP servers that come in, and FromMCP is the part of the VM's settings that they gave.
	MCP     []string    `json:"mcp,omitempty"`
	FromMCP config.Spec `json:"from_mcp,omitzero"`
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
