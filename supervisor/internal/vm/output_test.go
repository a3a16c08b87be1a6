package vm

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/ipc/link"
	"quoll/schemas/output"
)

// store returns the file that storeOutput makes of the chunks.
func store(t *testing.T, chunks ...output.Chunk) (string, error) {
	t.Helper()
	var sent bytes.Buffer
	for _, chunk := range chunks {
		require.NoError(t, output.ChunkCodec.Send(link.NewWire(&sent, 1<<20), chunk))
	}
	path := filepath.Join(t.TempDir(), "output")
	storeErr := storeOutput(&sent, path)
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(stored), storeErr
}

func TestOutputIsStoredInTheFirstFormat(t *testing.T) {
	stored, err := store(t, output.Chunk{Data: []byte("\n{}")}, output.Chunk{Data: []byte{0xff}, Stderr: true})
	require.NoError(t, err)
	const start = `{"version":1,"time":"[^"]+Z",`
	assert.Regexp(t, "^"+start+`"stream":"stdout","data":"Cnt9"}\n`+start+`"stream":"stderr","data":"/w=="}\n$`, stored)
}

func TestAChunkOfOutputIsBounded(t *testing.T) {
	largest := output.Chunk{Data: make([]byte, output.MaxData)}
	stored, err := store(t, largest, output.Chunk{Data: make([]byte, output.MaxMessage)}, largest)
	require.ErrorIs(t, err, link.ErrMalformed)
	assert.Equal(t, 1, bytes.Count([]byte(stored), []byte("\n")))
}
