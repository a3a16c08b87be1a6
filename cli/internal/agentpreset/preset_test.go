package agentpreset

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/config"
	"quoll/policies"
)

func TestAUsersKeysReplaceThoseOfAPreset(t *testing.T) {
	p, err := Find("Claude", "own.toml", []byte("\uFEFF[agent.CLAUDE]\r\nprivate = []\r\nrun = '''\r\na\r\nb'''\r\n"))
	require.NoError(t, err)
	assert.True(t, p.Run == "a\nb" && len(p.Private) == 0 && len(p.Secrets) == 3 && p.Image() == "agent-claude", p)
}

func FuzzAgents(f *testing.F) {
	f.Add(policies.Agents, "codex")
	f.Add([]byte("[agent.own]\nrun = 'true'\ncredentials = ['K@a.test']"), "own")
	f.Fuzz(func(t *testing.T, data []byte, name string) {
		if p, err := Find(name, "own.toml", data); err == nil {
			require.NoError(t, config.CheckImageName(strings.TrimSpace(p.Image())))
			require.NotEmpty(t, p.Run)
		}
	})
}
