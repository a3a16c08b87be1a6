package machine

import (
	"io"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"quoll/internal/logs"
)

func FuzzConsole(f *testing.F) {
	f.Add("boot\r\nKernel panic - not syncing: \x1b[2J" + strings.Repeat("x", 600) + "\nOops\n")
	logs.Stderr = logs.New(io.Discard, "")
	f.Fuzz(func(t *testing.T, text string) {
		var console Transcript
		console.Log("console", strings.NewReader(text))
		require.NoError(t, console.Explain(nil), "no text makes a good end a bad one")
		explained := console.Explain(ErrReset).Error()
		require.Less(t, len(explained), 5*maxLine)
		require.False(t, strings.ContainsFunc(explained, unicode.IsControl))
	})
}
