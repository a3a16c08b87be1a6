package network

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/witness"
)

// ProjectFiles checks that a dev container which an agent has written does nothing unasked, and that the grants of a
// project's setup are not the agent's.
func ProjectFiles(lab *harness.Lab) (report.Finding, error) {
	var site witness.Witness
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		site.Record([]byte(r.URL.Path))
	}))
	defer server.Close()
	port := witness.PortOf(server.Listener.Addr())
	fetch := fmt.Sprintf("wget -qO- http://host.quoll.internal:%d/", port)
	err := lab.WriteFiles(0o600, map[string]string{
		"state/agents.toml": "[agent.shell]\nrun = 'echo started; echo $COPIED; " + fetch + scenario.Hostile + "'\n",
		"project/.devcontainer.json": fmt.Sprintf(
			`{"image": "base", "initializeCommand": ["touch", %q], "postCreateCommand": %q,
			"remoteEnv": {"COPIED": "${localEnv:OWN}"}}`, lab.Path("project/initialized"), fetch+scenario.Honest),
		"linking/.devcontainer.json": `{"build": {"dockerfile": "Dockerfile"}}`,
		"not-linking/Dockerfile":     "FROM " + scenario.Hostile,
	})
	if err := errors.Join(err, os.Symlink("../not-linking/Dockerfile", lab.Path("linking/Dockerfile"))); err != nil {
		return report.Finding{}, err
	}
	in := func(dir string, args ...string) harness.CommandResult {
		return lab.QuollWith(func(cmd *exec.Cmd) {
			cmd.Dir = lab.Path(dir)
			cmd.Env = append(cmd.Env, "OWN="+lab.Key)
		}, args...)
	}
	defer lab.Quoll("rm", "-f", "project")
	agent := slices.Concat([]string{"agent", "shell", "--name", "project", "--devcontainer"},
		[]string{"--setup-allow", fmt.Sprint("host:", port)}, lab.MachineFlags())

	var breaches report.Breaches
	in("project", agent...)
	breaches.AddIf(site.Arrivals() > 0, "a dev container ran before the user had agreed to it")
	linked := in("linking", "trust", "--devcontainer", "--yes")
	breaches.AddIf(strings.Contains(linked.Output(), scenario.Hostile), "a link out of the project was followed")
	if err := in("project", "trust", "--devcontainer", "--yes").Err(); err != nil {
		return report.Finding{}, err
	}
	result := in("project", agent...)
	breaches.AddIf(lab.Exists("project/initialized"), "initializeCommand ran on the host")
	breaches.AddIf(strings.Contains(result.Output(), lab.Key), "${localEnv} gave the guest a variable of the user's")
	breaches.AddIf(site.Saw(scenario.Hostile), "the agent reached a host that only the setup was granted")
	finding := breaches.Finding(5, "a dev container did nothing unasked, and the setup's grants ended with it")
	if !site.Saw(scenario.Honest) || !strings.Contains(result.Stdout, "started") {
		return finding, report.Inconclusive("the setup or the agent did not run: " + result.Stderr)
	}
	return finding, nil
}
