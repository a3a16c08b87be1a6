package httprule

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRepositories(t *testing.T) {
	for text, want := range map[string]string{
		"Git.test/me/repo":                         "git.test/me/repo",
		"https://git.test:8443/a/b/c.git/:push":    "git.test:8443/a/b/c:push",
		"git@git.test:me/repo.git":                 "git.test/me/repo",
		"ssh://git@git.test:2222/me/.repo:push":    "git.test/me/.repo:push",
		"git.test/me/repo:push=refs/heads/agent/*": "git.test/me/repo:push=agent/*",
	} {
		r, err := ParseRepository(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, r.String())
	}
	for _, text := range []string{
		"git.test", "git.test/me/*", "git.test/me/../repo", "git.test/me/repo:rw", "http://git.test/me/repo",
		"https://me:token@git.test/me/repo", "*.git.test/me/repo", "git.test/me/repo:push=",
		"git.test/me/repo:push=refs/tags/*",
	} {
		_, err := ParseRepository(text)
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "me:token")
	}
}
