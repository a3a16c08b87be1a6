package paths

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGlobs(t *testing.T) {
	for _, c := range []struct{ glob, covered, not string }{
		{".env*", ".env a/.ENV.local .envs/a", "a.env env"},
		{"node_modules/", "node_modules a/node_modules/b", "node_modules2"},
		{"/a", "a a/b", "b/a"},
		{"a/*.key", "a/b.key A/b.KEY/c", "a a/b/c.key b/a/c.key"},
		{"a/**/z", "a/z a/b/c/z a/b/z/z", "a/b z"},
		{"**/.git/hooks", ".git/hooks/a a/.git/.git/hooks", ".git/a/hooks"},
		{Quote("[a]*/b"), "[a]*/b", "a/b"},
	} {
		globs, err := ParseGlobs(c.glob)
		require.NoError(t, err)
		for path := range strings.FieldsSeq(c.covered) {
			assert.True(t, globs.Cover(strings.Split(path, "/")), "%s: %s", c.glob, path)
		}
		for path := range strings.FieldsSeq(c.not) {
			assert.False(t, globs.Cover(strings.Split(path, "/")), "%s: %s", c.glob, path)
		}
	}
	for _, text := range []string{"", "/", ".", "../a", "[a", "!a"} {
		_, err := ParseGlobs(text)
		assert.Error(t, err, text)
	}
}
