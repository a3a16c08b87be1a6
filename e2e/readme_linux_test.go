package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
)

// TestTheREADMEsExamples runs each as it stands. The hosts that they name are stand-ins, whose CA a shell function
// adds, and so is the agent: TestARealAgent runs the real one. The tasks are what runs this.
func TestTheREADMEsExamples(t *testing.T) {
	u := newUser(t)
	u.must("image", "import", madeWithMicromamba(t, "agents/node.tar"), "node:22")
	site := u.serve("203.0.113.1:443", mock.Say("the page"), "example.com", "api.github.com", "example.org")
	u.resolver(map[string]string{
		"example.com.":    "203.0.113.1",
		"api.github.com.": "203.0.113.1",
		"example.org.":    "203.0.113.1",
	})
	u.write("ca.pem", string(site.CA))
	u.write(".npmrc", "registry=https://npm.test/\n")
	u.write(".config/quoll/agents.toml",
		"[agent.claude]\ninstall = 'true'\nbase = 'base'\nrun = 'echo edited >notes.txt'\n")
	u.write("project/notes.txt", "first\n")
	u.env = append(u.env, "PATH="+filepath.Dir(quollPath())+":"+os.Getenv("PATH"))

	readme, err := os.ReadFile(filepath.Join(sandbox, "README.md"))
	require.NoError(t, err)
	script := `quoll() {
			if [ "$1" = run ]; then shift; set -- run --ca "$HOME/ca.pem" "$@"; fi
			echo made-up-key | command quoll "$@"
		}` + "\n"
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(readme, -1) {
		if !bytes.HasPrefix(block[1], []byte("./task")) {
			script += string(block[1])
		}
	}
	r := u.finish(u.program("sh", "-exc", script))
	require.Zero(t, r.status, r.stderr)
	assert.Regexp(t, `(?s)\+edited\n.*quoll-placeholder-.*\nv22\.`, r.stdout)
	assert.Equal(t, "edited\nthe pagethe page",
		u.read("project/notes.txt")+u.read("project/me.json")+u.read("project/page.html"))
	assert.Equal(t, []string{"Bearer made-up-key", ""}, site.Saw("Authorization"))
	assert.Contains(t, r.stderr, "blocked example.org")
}
