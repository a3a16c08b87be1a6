package shellword

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheShellGetsEachTextAsItIs(t *testing.T) {
	texts := []string{"", "plain", "it's", `'\''`, "$HOME `id` $(id)", "two\nlines", "* ~ ; # \\", "\xff"}
	output, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\0' `+Join(texts)).Output()
	require.NoError(t, err)
	require.Equal(t, strings.Join(texts, "\x00")+"\x00", string(output))
}
