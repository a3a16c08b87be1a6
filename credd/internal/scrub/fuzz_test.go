package scrub

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzStream shows that a key is scrubbed wherever it lies and however the stream is cut, and that nothing is lost around it.
func FuzzStream(f *testing.F) {
	const key = "made-up-key-0123456789"
	f.Add("made-up-", "%6dade bWFkZS11", uint8(3))
	scrubber := New(key)
	f.Fuzz(func(t *testing.T, before, after string, size uint8) {
		var pieces []io.Reader
		for piece := range slices.Chunk([]byte(before+key+after), 1+int(size)) {
			pieces = append(pieces, bytes.NewReader(piece))
		}
		passed, err := io.ReadAll(scrubber.Reader(io.MultiReader(pieces...)))
		require.NoError(t, err)
		require.Len(t, passed, len(before+key+after))
		require.Equal(t, strings.Repeat("*", len(key)-8), string(passed[len(before)+8:][:len(key)-8]))
	})
}
