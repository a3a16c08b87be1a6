package e2e

const agentAPISource = "credd/internal/agentapi/"

var apiGuards = []guard{
	{"an agent's paths", "agent-api", []edit{{"credd", agentAPISource + "agentapi.go", "underBase && e.covers(r.Method, rest)", `underBase || rest != ""`}}},
	{"an agent's credential", "agent-api", []edit{{"credd", agentAPISource + "credential.go", `!isOurs && value != "" && !a.config.OwnLogin`, "false"}}},
	{"an agent's headers", "agent-api", []edit{{"credd", agentAPISource + "credential.go", "if !a.passes(name) {", "if false {"}}},
	{"an agent's bodies", "agent-api", []edit{{"credd", agentAPISource + "agentapi.go", "r.Body = newCheckedBody(r.Body, a.provider)", ""}}},
	{"an agent's WebSockets", "agent-api", []edit{{"credd", agentAPISource + "agentapi.go", `r.Header.Get("Upgrade") != ""`, "false"}}},
	{"a gateway's key", "agent-gateway", []edit{{"cli", "cli/internal/agents/usersettings.go", `strings.TrimSpace(text) == ""`, "true"}}},
	{"agreeing to a gateway", "agent-gateway", []edit{{"cli", "cli/internal/command/agent_baseurl.go", "err != nil || next == last", "true"}}},
	{"a mirror's token", "mirror-token", []edit{{"credd", "credd/internal/broker/admit.go", "if secret.ReadOnly {", "if false {"}}},
	{"LFS's operation", "lfs-uploads", []edit{{"credd", "credd/internal/rules/lfs.go", `batch.Operation != "download"`, "false"}}},
	{"an image's private registry", "image-registries", []edit{{"cli", "cli/internal/preset/managers.go", "registries.IsPublicWebOrigin(origin)", "true"}}},
	{"agreeing to an image's registry", "image-registries", []edit{{"cli", "cli/internal/preset/managers.go", "len(unknown) > 0", "false"}}},
	{"a key's removal", "key-removal", []edit{{"credd", "credd/internal/broker/keys.go", "secrets[i].Name == change.Name", `secrets[i].Name == change.Name && change.Value != ""`}}},
	{"a key's marks", "key-entry", []edit{{"cli", "cli/internal/keytext/keytext.go", "unicode.In(r, unicode.Cf, unicode.Variation_Selector)", "unicode.In(r)"}}},
	{"a key's paste", "key-entry", []edit{{"cli", "cli/internal/prompt/hidden.go", "make([]byte, 4096), time.Now()\n\tfor ctx.Err() == nil {\n\t\tif !waiting(interval) {",
		"make([]byte, 1), time.Now()\nfor ctx.Err() == nil {\nif answer.isOver() || !waiting(interval) {"}}},
}
