package configure

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEnvFilesAsTheyAreSaved(t *testing.T) {
	t.Setenv("MINE", "1")
	for _, text := range []string{
		"A=\"b c\" # d\nMINE\nUNSET_HERE\n",
		"\xef\xbb\xbf# note\r\n\r\n  A=\"b c\" # d\r\nMINE",
	} {
		variables, err := parseEnvFile("f", []byte(text))
		require.NoError(t, err)
		assert.Equal(t, []string{`A="b c" # d`, "MINE"}, variables)
	}
	_, err := parseEnvFile("f", []byte("A=1\nexport KEY=made-up"))
	require.ErrorContains(t, err, "f:2:")
	assert.NotContains(t, err.Error(), "made-up")
}

func FuzzEnvFile(f *testing.F) {
	f.Add([]byte("\xff\xfeA\x00=\x00b\x00\n\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		variables, _ := parseEnvFile("f", data)
		for _, variable := range variables {
			require.Regexp(t, envFileLine, variable)
			require.NotContains(t, variable, "\n")
		}
	})
}
