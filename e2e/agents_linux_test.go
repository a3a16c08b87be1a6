package e2e

import (
	"context"
	"crypto/rand"
	"flag"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/e2e/internal/mock"
)

var realAgents = flag.String("agents", "claude", "run the real agents whose names match this")

// inProject runs quoll in a folder of the user's.
func (u *user) inProject(folder string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience) // It may install an agent.
	u.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, quollPath(), args...)
	cmd.Dir, cmd.Env = u.path(folder), u.env
	return cmd
}

// requireNeverHeld searches a running VM's memory and disk, in which it must find the placeholder.
func (u *user) requireNeverHeld(name, key string) {
	u.must("exec", name, "sync")
	pid := decode[inspected](u, u.must("inspect", "--json", name)).Processes["hypervisor"]
	disk, placeholder := u.path(".local/share/quoll/vms/"+name+"/disk.img"), []string{"quoll-placeholder-"}
	require.False(u, u.inMemory(pid, []string{key}), "the guest's memory holds the key")
	require.False(u, u.inFile(disk, []string{key}), "the guest's disk holds the key")
	require.True(u, u.inMemory(pid, placeholder), "the guest's memory was not searched")
	require.True(u, u.inFile(disk, placeholder), "the guest's disk was not searched")
}

func TestARealAgent(t *testing.T) {
	packages := madeWithMicromamba(t, "agents")
	for _, agent := range []struct {
		name, variable, host, header, prefix string
		args                                 []string
		// first is on the agent's screen when it waits for a key.
		first string
	}{
		{"claude", "ANTHROPIC_API_KEY", "api.anthropic.com", "X-Api-Key", "", []string{"-p", "edit the file"}, "bypass permissions"},
		{"codex", "OPENAI_API_KEY", "api.openai.com", "Authorization", "Bearer ", []string{"exec", "--skip-git-repo-check", "edit the file"}, "Ask Codex"},
		{"gemini", "GEMINI_API_KEY", "generativelanguage.googleapis.com", "X-Goog-Api-Key", "", []string{"-m", "gemini-2.5-flash", "-p", "edit the file"}, "Type your message"},
	} {
		if !regexp.MustCompile(*realAgents).MatchString(agent.name) {
			continue
		}
		t.Run(agent.name, func(t *testing.T) {
			u, name, key := newUser(t), agent.name+"-project", "made-up-"+rand.Text()
			const script = "echo edited >>notes.txt; env >/root/variables"
			api := u.serve("127.0.0.1:443", mock.Model{Script: script, Text: "All done here."}, agent.host)
			registry := u.serve("127.0.0.1:4873", mock.NPM(packages, "http://host.quoll.internal:4873/"))
			u.write(".npmrc", "registry=http://localhost:4873/\n")
			u.write("ca.pem", string(api.CA))
			u.write("project/notes.txt", "first\n")
			u.must("image", "import", packages+"/node.tar", "node:22")
			u.storeSecret(agent.variable, key)

			r := u.finish(u.inProject("project", append([]string{"agent", agent.name, "--review", "--cpus", "1", "--ca", "../ca.pem", "--resolve", agent.host + "=127.0.0.1", "--"}, agent.args...)...))
			require.Zero(t, r.status, r.stdout+r.stderr)
			assert.Contains(t, r.stdout, "All done here.")
			assert.Contains(t, r.stderr, "modified notes.txt")
			assert.Contains(t, u.must("diff", name), "\n first\n+edited\n")
			assert.Equal(t, "first\n", u.read("project/notes.txt"))
			assert.Contains(t, api.Saw(agent.header), agent.prefix+key)
			assert.NotContains(t, strings.Join(api.Saw(agent.header), " "), "placeholder")

			fetches, screen := len(registry.Saw("")), u.openTerminal("project")
			modes := screen.modes()
			screen.enter("quoll agent " + agent.name)
			screen.await(agent.first)
			assert.Len(t, registry.Saw(""), fetches, "it was installed again")
			screen.tmux("resize-window", "-x", "150", "-y", "40")
			screen.await("─{140}")
			screen.tmux("send-keys", "-l", "second-thoughts")
			screen.await("second-thoughts")
			screen.press("C-c")
			u.eventually("Ctrl-C has cleared the line", func() bool { return !strings.Contains(screen.screen(), "second-thoughts") })
			u.requireNeverHeld(name, key)
			screen.requireRestoredAfterLoss(name, modes)
		})
	}
}
