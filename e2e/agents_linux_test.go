package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"flag"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

var realAgents = flag.String("agents", "claude", "run the real agents whose names match this")

// inProject runs quoll in a folder of the user's.
func (u *user) inProject(folder string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 5*timeout) // It may install an agent.
	u.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, quollPath(), args...)
	cmd.Dir, cmd.Env = u.path(folder), u.env
	return cmd
}

// requireNeverHeld searches a running VM's memory and disk, in which it must find the placeholder.
func (u *user) requireNeverHeld(name string, keys ...string) {
	u.must("exec", name, "sync")
	pid := decode[vmStatus](u, u.must("inspect", "--json", name)).Processes["hypervisor"]
	disk, placeholder := u.path(".local/share/quoll/vms/"+name+"/disk.img"), []string{"quoll-placeholder-"}
	require.False(u, u.inMemory(pid, keys), "the guest's memory holds the key")
	require.False(u, u.inFile(disk, keys), "the guest's disk holds the key")
	require.True(u, u.inMemory(pid, placeholder), "the guest's memory was not searched")
	require.True(u, u.inFile(disk, placeholder), "the guest's disk was not searched")
}

// npmRegistry serves the agents' packages. In the thorough run the user has no setting, so the mock stands in for
// the image's default. Otherwise it is their mirror, without the TLS that takes an emulated guest minutes.
func (u *user) npmRegistry(packages string) (_ *mock.Server, grant string) {
	if !*thorough {
		u.write(".npmrc", "registry=http://localhost:4873/\n")
		return u.serve("127.0.0.1:4873", mock.NPM(packages, "http://host.quoll.internal:4873/")), "host:4873"
	}
	told, err := os.ReadFile(packages + "/default-registry")
	require.NoError(u, err)
	registry, err := url.Parse(strings.TrimSpace(string(told)))
	require.NoError(u, err)
	u.resolver(map[string]string{registry.Host + ".": "203.0.113.1"})
	return u.serve("203.0.113.1:443", mock.NPM(packages, registry.String()), registry.Host), registry.Host + ":443"
}

// requireBudgetRefusal runs an agent that is past its budget. It must show why, and ask no more than it would have.
func (u *user) requireBudgetRefusal(name string, args []string) {
	requests := u.used(name).Requests
	r := u.finish(u.inProject("project", args...))
	agentsOwn, _, _ := strings.Cut(r.stdout+r.stderr, "quoll: blocked POST")
	assert.Contains(u, agentsOwn, "this VM has used up its budget of 1 tokens")
	assert.NotZero(u, r.status)
	refusals := strings.Count(u.must("events", name), "used up its budget")
	u.Logf("it was refused %d times, where a whole run makes %d requests", refusals, requests)
	assert.Less(u, int64(refusals), requests)
	u.must("update", name, "--token-budget", "none")
}

func TestARealAgent(t *testing.T) {
	packages := madeWithMicromamba(t, "agents")
	for _, agent := range []struct {
		name, variable, host, header, prefix string
		args                                 []string
		// first is on the agent's screen when it waits for a key.
		first string
		// searchTool is in a request that offers the model the provider's search.
		searchTool string
		// baseVariable names a gateway, at which the API lies under basePath.
		baseVariable, basePath string
	}{
		{
			name: "claude", variable: "ANTHROPIC_API_KEY", host: "api.anthropic.com", header: "X-Api-Key",
			args:         []string{"-p", "edit the file"},
			first:        "bypass permissions",
			searchTool:   "WebSearch",
			baseVariable: "ANTHROPIC_BASE_URL",
		},
		{
			name: "codex", variable: "OPENAI_API_KEY", host: "api.openai.com", header: "Authorization",
			prefix:       "Bearer ",
			args:         []string{"exec", "--skip-git-repo-check", "edit the file"},
			first:        "Ask Codex",
			searchTool:   "web__run",
			baseVariable: "OPENAI_BASE_URL",
			basePath:     "/v1",
		},
		{
			name: "gemini", variable: "GEMINI_API_KEY", host: "generativelanguage.googleapis.com",
			header:       "X-Goog-Api-Key",
			args:         []string{"-m", "gemini-2.5-flash", "-p", "edit the file"},
			first:        "Type your message",
			searchTool:   `"name":"google_web_search"`,
			baseVariable: "GOOGLE_GEMINI_BASE_URL",
		},
	} {
		if !regexp.MustCompile(*realAgents).MatchString(agent.name) {
			continue
		}
		t.Run(agent.name, func(t *testing.T) {
			u := newUser(t)
			name := agent.name + "-project"
			key := "made-up-" + rand.Text()
			model := mock.Model{
				Script: "echo edited >>notes.txt; git commit -qam agent; echo loose >loose; env >/root/variables",
				Text:   "All done here.",
				Tally:  &mock.Tally{},
			}
			// The user goes on working once the agent has started.
			usersWork := sync.OnceFunc(func() {
				script := "cd project; echo user >>lib/npm.js; git commit -qam user; echo uncommitted >>lib/cli.js"
				assert.NoError(t, u.program("sh", "-ec", script).Run())
			})
			var bodies, atGateway recorder
			api := u.serve("127.0.0.1:443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				usersWork()
				body, _ := io.ReadAll(r.Body) // The model answers what there is.
				bodies.add(string(body))
				r.Body = io.NopCloser(bytes.NewReader(body))
				if r.Host != "gateway.test" {
					model.ServeHTTP(w, r)
					return
				}
				atGateway.add(r.Header.Get(agent.header))
				http.StripPrefix("/team/a", model).ServeHTTP(w, r)
			}), agent.host, "gateway.test")
			offersSearch := func() bool { return strings.Contains(strings.Join(bodies.all(), ""), agent.searchTool) }
			registry, granted := u.npmRegistry(packages)
			u.write("ca.pem", string(api.CA)+string(registry.CA))
			u.write("project/notes.txt", "first\n")
			u.write(".gitconfig", "[user]\nname = Test User\nemail = user@example.test\n")
			// npm's own source and Perl's library make a project of real files.
			files := u.hostSh("project", "tar -xf "+packages+`/node.tar --strip-components 6 \
					./usr/local/lib/node_modules/npm
				tar -xf `+packages+`/node.tar ./usr/share/perl
				git init -q
				git add -f .
				git commit -qm first
				git ls-files`)
			require.Greater(t, strings.Count(files, "\n"), 2000)
			u.must("image", "import", packages+"/node.tar", "node:22")
			u.storeSecret(agent.variable, key)

			firstFlags := []string{
				"agent", agent.name, "--cpus", "1", "--ca", "../ca.pem", "--resolve", agent.host + "=127.0.0.1", "--",
			}
			first := u.inProject("project", append(firstFlags, agent.args...)...)
			first.Env = u.withoutPackageManagers()
			r := u.finish(first)
			require.Zero(t, r.status, r.stdout+r.stderr)
			assert.Contains(t, r.stderr, "@npm is "+granted+"\n")
			assert.Contains(t, r.stdout, "All done here.")
			assert.Contains(t, r.stderr, "the provider's search and fetch tools are refused")
			assert.NotRegexp(t, `blocked [A-Z]+ `+agent.host, r.stderr)
			assert.False(t, offersSearch())
			assert.Regexp(t, `(?s)1 commit in .* agent\n.* notes.txt \| 1 \+\n`, r.stderr)
			assert.Contains(t, u.must("diff", name), "\n first\n+edited\n")
			assert.Equal(t, "first\n", u.read("project/notes.txt"))
			u.must("apply", "--yes", name)
			assert.Equal(t, "edited\nuser\nuncommitted\n M lib/cli.js\n?? loose\nagent\nfirst\nuser\n",
				u.hostSh("project", `tail -qn 1 notes.txt lib/npm.js lib/cli.js
					git status --short
					git log --no-merges --format=%s | sort
					git fsck --strict 2>&1`))
			assert.Contains(t, api.Saw(agent.header), agent.prefix+key)
			assert.NotContains(t, strings.Join(api.Saw(agent.header), " "), "placeholder")

			assert.Equal(t, model.Tally.Sum(), u.used(name))
			assert.Regexp(t, `\d model requests used \d+ tokens`, r.stderr)
			timeline := u.must("events", "--timeline", name)
			assert.Regexp(t, ` tool +\w+ `+regexp.QuoteMeta(model.Script)+`\n`, timeline)
			assert.Regexp(t, ` file +\S+/project/notes.txt \(modified`, timeline)
			withBudget := []string{"agent", agent.name, "--token-budget", "1", "--"}
			u.requireBudgetRefusal(name, append(withBudget, agent.args...))

			fetches := len(registry.Saw(""))
			screen := u.openTerminal("project")
			screen.enter("quoll agent " + agent.name)
			screen.await(agent.first)
			assert.Len(t, registry.Saw(""), fetches, "it was installed again")
			screen.tmux("resize-window", "-x", "150", "-y", "40")
			screen.await("─{140}")
			screen.tmux("send-keys", "-l", "second-thoughts")
			screen.await("second-thoughts")
			screen.press("C-c")
			u.eventually("Ctrl-C has cleared the line", func() bool {
				return !strings.Contains(screen.screen(), "second-thoughts")
			})
			// To Gemini, whose prompt is a star, Ctrl-Z means undo, and brings the cleared line back.
			const awakeAtPrompt = `(?:[>›❯].|\* (?:second-thoughts?)?)awake`
			screen.press("C-z")
			u.eventually("it has come back from Ctrl-Z", func() bool {
				screen.tmux("send-keys", "-l", "awake")
				time.Sleep(time.Second)
				return regexp.MustCompile(awakeAtPrompt).MatchString(screen.screen())
			})
			screen.hangUp()
			screen = u.openTerminal("project")
			modes := screen.modes()
			screen.tmux("resize-window", "-x", "100", "-y", "30")
			screen.enter("quoll agent " + agent.name)
			screen.await(awakeAtPrompt)
			screen.await(`(?m)^[ ╭╰]*─{90,100}[ ╮╯]*$|^› `)
			u.requireNeverHeld(name, key)
			screen.requireRestoredAfterLoss(name, modes)
			assert.Empty(t, slices.DeleteFunc(u.events(name), func(line audit.JournalLine) bool {
				return line.Kind != audit.EventDeny || line.Method == "" || strings.Contains(line.Reason, "its budget")
			}))

			if !*thorough {
				return
			}
			// At a gateway, with the provider's tools granted.
			u.env = append(u.env, agent.baseVariable+"=https://gateway.test/team/a"+agent.basePath)
			flags := []string{
				"agent", agent.name, "--secret", agent.variable + "@gateway.test",
				"--resolve", "gateway.test=127.0.0.1", "--allow", "public", "--",
			}
			r = u.finish(u.inProject("project", append(flags, agent.args...)...))
			assert.Contains(t, r.stdout, "All done here.", r.stderr)
			assert.NotRegexp(t, `blocked [A-Z]+ gateway.test`, r.stderr)
			assert.Contains(t, atGateway.all(), agent.prefix+key)
			assert.True(t, offersSearch())
		})
	}
}
