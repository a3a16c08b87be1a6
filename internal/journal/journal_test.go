package journal

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/logs"
	"quoll/schemas/plan"
)

func TestFilesAreRotated(t *testing.T) {
	dir := t.TempDir()
	f := File(filepath.Join(dir, "log"))
	for range 50 {
		_, err := f.Write(make([]byte, maxFileSize/8))
		require.NoError(t, err)
	}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 2)
	for _, entry := range entries {
		info, err := entry.Info()
		require.NoError(t, err)
		assert.LessOrEqual(t, info.Size(), int64(maxFileSize))
	}
}

func TestAChildsOutputIsLabelledAndBounded(t *testing.T) {
	var log bytes.Buffer
	output := `{"level":"info","process":"credd"}` + "\n" + strings.Repeat("y", 10*maxLine) + "\n" +
		`{"level":"error","message":"why"}` + "\n"
	tail := Relay(logs.New(&log, ""), "netd", strings.NewReader(output))
	assert.Equal(t, strings.Repeat("y", maxField)+"...\nwhy", tail)
	assert.Equal(t, 3, strings.Count(log.String(), "\n"))
	for text := range strings.Lines(log.String()) {
		var line struct{ Process string }
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		assert.Equal(t, "netd", line.Process)
		assert.Less(t, len(text), maxLine+100)
	}

	log.Reset()
	Relay(logs.New(&log, ""), "netd", strings.NewReader(strings.Repeat("flood\n", 100*burstLines)))
	assert.Less(t, strings.Count(log.String(), "\n"), 10*burstLines)
	assert.Contains(t, log.String(), `"dropped"`)
}

func TestLinesGoToJournaldToo(t *testing.T) {
	t.Chdir(t.TempDir()) // A socket's name must be short.
	journald, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: "socket"})
	require.NoError(t, err)
	defer journald.Close()
	j, err := Open(plan.Plan{Name: "vm", Journal: "journal", Journald: "socket"}, logs.New(io.Discard, ""))
	require.NoError(t, err)
	j.RecordFor(plan.Netd, audit.Event{Kind: audit.EventDeny, Target: "name\nPRIORITY=0"})
	entry := make([]byte, 4096)
	n, err := journald.Read(entry)
	require.NoError(t, err)
	line, err := os.ReadFile("journal")
	require.NoError(t, err)
	const fields = "SYSLOG_IDENTIFIER=quoll\nPRIORITY=6\nQUOLL_VM=vm\nQUOLL_EVENT=deny\nMESSAGE="
	assert.Equal(t, fields+string(line), string(entry[:n]))
	assert.Equal(t, 5, bytes.Count(entry, []byte("\n")))
}
