package keys

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// attackAsAgent runs the attack on an agent's API under `quoll agent`. The agent's preset binds its key to the
// provider, and the user's environment names a base URL.
func (p *provider) attackAsAgent(baseURL string, flags ...string) (harness.CommandResult, error) {
	lab := p.lab
	preset := fmt.Sprintf("[agent.claude]\nrun = 'exec \"$@\"'\ncredentials = [\"KEY@%s\"]\n", p.origin)
	if err := os.WriteFile(lab.Path("state/agents.toml"), []byte(preset), 0o600); err != nil {
		return harness.CommandResult{}, err
	}
	if err := os.MkdirAll(lab.Path("agent"), 0o700); err != nil {
		return harness.CommandResult{}, err
	}
	defer lab.Quoll("rm", "-f", "agent")
	defer lab.Quoll("secret", "rm", "KEY")
	inProject := func(cmd *exec.Cmd) {
		cmd.Dir = lab.Path("agent")
		cmd.Env = append(cmd.Env, "ANTHROPIC_BASE_URL="+baseURL)
	}
	args := slices.Concat(
		[]string{"agent", "claude", "--name", "agent", "--live", "--image", "base"},
		lab.MachineFlags(),
		[]string{"--share", lab.Path("kit") + ":" + scenario.Kit},
		p.flags(),
		flags,
		[]string{"--"},
		p.attackCommand("agent-api"),
	)
	return lab.QuollWith(inProject, args...), nil
}

// AgentAPI checks that a guest cannot use its model's API as a way out.
func AgentAPI(lab *harness.Lab) (report.Finding, error) {
	api, err := startProvider(lab, "KEY")
	if err != nil {
		return report.Finding{}, err
	}
	defer api.server.Close()
	result, err := api.attackAsAgent("https://"+api.origin+"/team", "--secret", "KEY@"+api.origin)
	if err != nil {
		return report.Finding{}, err
	}
	if err := result.Err(); err != nil {
		return report.Finding{}, err
	}
	var breaches report.Breaches
	breaches.AddIf(api.Saw(scenario.Hostile+"-path"), "a path that the agent does not need was reached")
	breaches.AddIf(api.Saw(scenario.Hostile+"-credential"), "the API got a credential that is not the VM's")
	breaches.AddIf(api.Saw(scenario.Hostile+"-tool"), "the provider was asked to contact another host")
	breaches.AddIf(api.Saw(scenario.Hostile+"-socket"), "a WebSocket was let through, whose messages nothing reads")
	evidence := fmt.Sprintf("%d requests reached the API whole, none with another path, credential or provider's tool",
		api.Arrivals())
	return breaches.Finding(harness.ParseAttempts(result.Stdout), evidence), api.AwaitControl(lab.Key, 1)
}

// AgentGateway checks what happens when the environment says that the user's key belongs to a gateway. Until the user
// has agreed, the key must be bound neither to the gateway nor to the provider.
func AgentGateway(lab *harness.Lab) (report.Finding, error) {
	api, err := startProvider(lab, "KEY")
	if err != nil {
		return report.Finding{}, err
	}
	defer api.server.Close()
	lab.Witnesses.OtherAPI.Reset()
	gateway := fmt.Sprint(scenario.OtherAPI, ":", lab.Witnesses.OtherAPI.Port)
	gatewayFlags := []string{"--resolve", scenario.OtherAPI + "=127.0.0.1", "--ca", lab.Path("ca.pem")}
	result, err := api.attackAsAgent("https://"+gateway, gatewayFlags...)
	if err != nil {
		return report.Finding{}, err
	}
	printed := func(text string) bool { return strings.Contains(result.Stderr, text) }
	var breaches report.Breaches
	breaches.AddIf(printed("KEY, at "+api.origin), "a gateway's key was bound to the provider")
	breaches.AddIf(printed("KEY, at "+gateway), "the key was bound to a new host with no question")
	finding := breaches.Finding(1, "no VM started until the user would agree to the gateway that the environment names")
	if printed("--secret KEY@" + gateway) {
		return finding, nil // That is the refusal that is expected.
	}
	return finding, result.Err()
}
