package journal

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/internal/logs"
)

// FuzzRelay shows that no output of a child's makes a log line that is not JSON, or is under another's name.
func FuzzRelay(f *testing.F) {
	f.Add("plain\n" + `{"level":"error","message":"x","process":"supervisor"}` + "\n{\"a\":\r1}\n\xff\"}\nnull")
	f.Fuzz(func(t *testing.T, output string) {
		var log bytes.Buffer
		tail := Relay(logs.New(&log, ""), "netd", strings.NewReader(output))
		require.LessOrEqual(t, len(tail), maxLastErrors*(maxField+4))
		for text := range bytes.Lines(log.Bytes()) {
			var line struct{ Process string }
			require.NoError(t, json.Unmarshal(text, &line), "%s", text)
			require.Equal(t, "netd", line.Process)
		}
	})
}
