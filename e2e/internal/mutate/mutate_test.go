package mutate

import (
	"go/format"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func source(body string) []byte {
	const head = "package p\n\nimport (\n\"os\"\n\"quoll/ours\"\n)\n\n"
	if strings.Contains(body, "func ") {
		return []byte(head + body)
	}
	return []byte(head + "func (s server) f(a, b int) {\n" + body + "\n}")
}

func TestAMarkerChangesTheCodeBelowIt(t *testing.T) {
	for _, c := range []struct{ marker, code, want string }{
		{"", "if a > b { stop() }", "if (false) || false && (a > b) { stop() }"},
		{" true", "switch {\n//guard:g true\ncase a > b:\n}", "case (true) || false && (a > b):"},
		{"", "check(a)", "if false {check(a)}"},
		{"", "a |= b", "if false {a |= b}"},
		{" $ &^ os.O_EXCL", "c := a | b", "c := (a | b) &^ os.O_EXCL"},
		{" 100 * $", "const limit = 16", "const limit = 100 * (16)"},
		{" guardOffSum($0, $2)", "return a, nil", "return guardOffSum(s, b), nil"},
		{" true, nil", "func g() (bool, error) { return h() }", "{if true { return true, nil }; return h() }"},
	} {
		body := c.code
		if !strings.Contains(body, markerPrefix) {
			body = "// A reason.\n//guard:g" + c.marker + "\n" + body
		}
		mutations, err := Find("p.go", source(body))
		require.NoError(t, err, c.code)
		require.Len(t, mutations, 1)
		assert.Equal(t, "g", mutations[0].Name)
		mutated := Apply(source(body), mutations)
		assert.Contains(t, string(mutated), c.want)
		_, err = format.Source(mutated)
		assert.NoError(t, err, c.code)
	}
}

func TestAMarkerThatARenameCouldBreakIsRefused(t *testing.T) {
	for _, expression := range []string{"a", "$0.field", "ours.Name", "check($)"} {
		_, err := Find("p.go", source("//guard:g "+expression+"\nif a > b {}"))
		assert.ErrorContains(t, err, "may be renamed", expression)
	}
}

func TestAMarkerWithNothingToChangeIsRefused(t *testing.T) {
	for _, body := range []string{"//guard:g\n\nstop()", "//guard:g 1\nstop()"} {
		_, err := Find("p.go", source(body))
		assert.ErrorContains(t, err, "does not fit", body)
	}
}
