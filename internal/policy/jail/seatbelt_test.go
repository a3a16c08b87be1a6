package jail

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// No Mac is at hand, so this checks what can be read off the text.
func TestSeatbeltProfiles(t *testing.T) {
	const forbidden = `\(allow [^()]*(default|network|system-socket|process-fork|process\*|process-info)`
	for _, name := range SeatbeltNames {
		text, err := Seatbelt(name)
		require.NoError(t, err)
		for paragraph := range strings.SplitSeq(text, "\n\n") {
			assert.True(t, strings.HasPrefix(paragraph, ";"), "%s has no reason for %s", name, paragraph)
		}
		rules := regexp.MustCompile(`;.*`).ReplaceAllString(text, "")
		assert.Equal(t, strings.Count(rules, "("), strings.Count(rules, ")"), name)
		assert.Regexp(t, `^\s*\(version 1\)\s*\(deny default\)`, rules, name)
		assert.NotRegexp(t, forbidden, rules, name)
		if name != "vmmd-vz" {
			assert.NotRegexp(t, `import|mach`, rules, name)
		}
		p, err := Load(name)
		require.NoError(t, err)
		opens := slices.ContainsFunc(p.Descriptors, func(d Descriptor) bool { return d.Access != "" })
		definesReadable := strings.Contains(rules, "(define (readable path)")
		definesWritable := strings.Contains(rules, "(define (writable path)")
		assert.Equal(t, opens, definesReadable && definesWritable, name)
	}
}
