package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnAgentIsAddedToAnyImage(t *testing.T) {
	u := newUser(t)
	// The agent's interpreter is linked to glibc, and has the name of one of the image's programs.
	u.write(".config/quoll/agents.toml", `
[agent.shell]
base = "debian"
install = """
mkdir -p /usr/local/bin /opt
cp /bin/dash /usr/local/bin/node
printf '#!/usr/bin/env node\\neval "$1"' >/opt/helper.js
chmod +x /opt/helper.js
ln -s /opt/helper.js /usr/local/bin/helper
"""
program = "helper"
run = 'exec helper "$1"'
`)
	u.write("project/notes.txt", "first\n")
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	u.importImage("has-it", v1.Config{}, file("bin/helper", "#!/bin/sh\necho its own"))
	u.importImage("bare", v1.Config{User: "app"}, file("bin/node", "#!/bin/sh\necho the project has this node"))

	assert.Equal(t, "its own\n", u.succeed(u.agent("true", "--image", "has-it", "--name", "other")))
	assert.NotContains(t, u.must("image", "ls"), "agent-shell", "nothing is installed for an image that has the agent")

	const look = `node; sh -c 'id -u; ! touch /run/quoll/tools/agent/new 2>/dev/null'`
	assert.Equal(t, "the project has this node\n1000\n", u.succeed(u.agent(look, "--image", "bare")))

	u.must("image", "rm", "agent-shell")
	r := u.finish(u.agent(look))
	assert.Equal(t, "the project has this node\n1000\n", r.stdout, "the VM keeps the disk")
	assert.NotContains(t, r.stderr, "preparing")

	u.must("image", "commit", "shell-project", "committed")
	assert.Empty(t, u.must("run", "--image", "committed", "--", "sh", "-c", "find /lib* -type l"))
}

// countingSite answers every request, and counts them by their paths.
func (u *user) countingSite(seen *recorder) (url, grant string) {
	site := u.serve("127.0.0.1", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		seen.add(r.URL.Path)
	}))
	return fmt.Sprint("http://host.quoll.internal:", site.Port), fmt.Sprint("host:", site.Port)
}

func TestSetupRunsOnceWithItsOwnGrants(t *testing.T) {
	u := newAgentUser(t)
	u.storeSecret("SHELL_KEY", "made-up-key")
	var seen recorder
	url, grant := u.countingSite(&seen)
	setUp := func(commands string) {
		u.write("project/quoll.toml", fmt.Sprintf("setup = [%s]\nsetup-allow = [%q]\n", commands, grant))
	}
	fetch := func(path string) string { return "wget -qO- " + url + path }

	setUp(fmt.Sprintf(`%q, "echo key $SHELL_KEY. >made"`, fetch("/first")))
	assert.Regexp(t, `(?s)\+ setup .*/first.*\+ setup-allow host:\d+.*quoll trust`, u.finish(u.agent("true")).stderr)
	u.succeed(u.inProject("project", "trust", "--yes"))
	r := u.finish(u.agent(`cat made; echo $SHELL_KEY; ` + fetch("/agent")))
	assert.Regexp(t, "^key .\nquoll-placeholder-", r.stdout, r.stderr)
	u.finish(u.agent(fetch("/agent")))
	assert.Equal(t, []string{"/first"}, seen.all())

	setUp(fmt.Sprintf(`%q, "wget -q other.test", "touch never"`, fetch("/second")))
	u.succeed(u.inProject("project", "trust", "--yes"))
	r = u.finish(u.agent("echo ran"))
	assert.Equal(t, result{"", r.stderr, 125}, r)
	assert.Regexp(t, `(?s)blocked other.test.*--setup-allow other.test.*setup ended with status 1`, r.stderr)
	assert.Equal(t, "stopped", decode[vmStatus](u, u.must("inspect", "--json", "shell-project")).State)

	setUp(fmt.Sprintf("%q", fetch("/third")))
	u.succeed(u.inProject("project", "trust", "--yes"))
	u.succeed(u.agent("! test -e never && ! " + fetch("/agent")))
	assert.Equal(t, []string{"/first", "/second", "/third"}, seen.all())
	u.refused("quoll agent shell", "run", "-f", "project/quoll.toml")
}

func TestADevContainerThatNamesAnImage(t *testing.T) {
	u := newAgentUser(t)
	u.env = append(u.env, "OWN=made-up-value")
	u.importImage("dev", v1.Config{
		Env: []string{"PATH=/bin"},
		Labels: map[string]string{
			"devcontainer.metadata": `[{"remoteUser": "app", "onCreateCommand": "echo image >>log"}]`,
		},
	})
	port := u.freePort()
	u.write("project/.devcontainer/devcontainer.json", fmt.Sprintf("\ufeff"+`{ // A comment.
		"image": "dev",
		"workspaceFolder": "/src",
		"containerEnv": {"A": "a", "COPIED": "${localEnv:OWN}"},
		"remoteEnv": {"PATH": "${containerEnv:PATH}:${containerWorkspaceFolder}/bin", "B": "${containerEnv:A}b"},
		"forwardPorts": [%d],
		"initializeCommand": "touch %s",
		"mounts": ["source=${localEnv:HOME},target=/host,type=bind"],
		"runArgs": ["-v", "/:/host"],
		"postCreateCommand": {"one": "echo post >>log", "two": ["sh", "-c", "echo \"it's\" >other"]},
		"onCreateCommand": "echo create >>log",
		"postStartCommand": "httpd -f -p %[1]d",
	}`, port, u.path("initialized")))

	assert.Contains(t, u.finish(u.agent("true", "--devcontainer")).stderr, "quoll trust --devcontainer")
	assert.Equal(t, "[]\n", u.must("ls", "--json"))
	u.storeSecret("SHELL_KEY", "made-up-key")
	screen := u.openTerminal("project")
	screen.enter(`quoll agent shell -- 'echo "[$(id -u) $PWD $PATH $A $B $COPIED]"; ls /host'`)
	screen.await("Give the agent that toolchain")
	screen.enter("y")
	screen.await(`(?s)\+ image dev.*\+ publish \d+.*Do you agree`)
	screen.enter("y")
	screen.await(`(?s)initializeCommand: .*mounts: .*runArgs: .*localEnv:OWN.*` +
		`\[1000 /src /bin:/src/bin\S* a ab \].*/host: No such file.*(added|changes)`)
	screen.hangUp()
	assert.NoFileExists(t, u.path("initialized"))

	second := u.agent("cat log other; echo ready; cat")
	input, err := second.StdinPipe()
	require.NoError(t, err)
	output, err := second.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, second.Start())
	assert.Equal(t, "image\ncreate\npost\nit's\nready\n", u.expect(output, "ready\n"))
	u.eventually("the forwarded port answers", func() bool { return u.get(port, "/notes.txt") == "first\n" })
	require.NoError(t, input.Close())
	assert.Zero(t, statusOf(second))

	u.run("an agent that edits the file gains nothing", func(u *user) {
		u.write("project/.devcontainer/devcontainer.json", `{"image": "dev", "forwardPorts": [2222]}`)
		r := u.finish(u.agent("echo ran"))
		assert.Equal(u, result{"", r.stderr, 125}, r)
		assert.Contains(u, r.stderr, "+ publish 2222")

		u.write("outside/Dockerfile", "FROM dev")
		require.NoError(u, os.Symlink("../outside", u.path("project/link")))
		u.write("project/Dockerfile", "FROM dev")
		for _, build := range []string{
			`"dockerfile": "../link/Dockerfile"`, `"dockerfile": "../Dockerfile", "context": "../.."`,
			`"dockerfile": "../Dockerfile", "context": "../link"`,
		} {
			u.write("project/.devcontainer/devcontainer.json", `{"build": {`+build+`}}`)
			assert.Contains(u, u.finish(u.inProject("project", "trust", "--yes")).stderr, "lies outside the project")
		}
	})
	assert.Equal(t, "installed\n", u.succeed(u.agent("cat /marker", "--devcontainer=false")))
}

// get returns what a port on loopback answers, or "".
func (u *user) get(port uint16, path string) string {
	client := http.Client{Timeout: timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(fmt.Sprint("http://127.0.0.1:", port, path))
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // The caller compares what there is.
	return string(body)
}
