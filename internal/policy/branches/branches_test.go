package branches

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGlobs(t *testing.T) {
	glob, err := Parse("agent/*, refs/heads/fix")
	require.NoError(t, err)
	for ref, want := range map[string]bool{
		"refs/heads/agent/a": true, "refs/heads/agent/a/b": true, "refs/heads/fix": true,
		"refs/heads/agent": false, "refs/heads/fix2": false, "refs/heads/x/agent/a": false,
		"refs/tags/agent/a": false, "refs/heads/Agent/a": false, "refs/for/fix": false,
	} {
		assert.Equal(t, want, glob.Matches(ref), ref)
	}
	for _, text := range []string{"", "a,", "a b", "a?", "[ab]", "../main", "refs/tags/*", "a//b"} {
		_, err := Parse(text)
		assert.Error(t, err, text)
	}
}

func FuzzGlob(f *testing.F) {
	f.Add("agent/*,*-wip", "refs/heads/agent/a/b")
	f.Fuzz(func(t *testing.T, text, ref string) {
		glob, err := Parse(text)
		if err != nil || !IsRef(ref) || strings.ToValidUTF8(text+" "+ref, "") != text+" "+ref {
			return
		}
		expression := strings.NewReplacer(`\*`, ".*", ",", "|").Replace(regexp.QuoteMeta(string(glob)))
		require.Equal(t, regexp.MustCompile("^refs/heads/("+expression+")$").MatchString(ref), glob.Matches(ref))
	})
}
