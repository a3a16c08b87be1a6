package attach

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzScreen cuts a command's output anywhere, which must not change what is undone.
func FuzzScreen(f *testing.F) {
	f.Add([]byte("a"+enterAlternate+"b"), uint8(3))
	f.Add([]byte(enterAlternate+leaveAlternate), uint8(0))
	f.Fuzz(func(t *testing.T, output []byte, size uint8) {
		var shown bytes.Buffer
		s := screen{out: &shown}
		for piece := range slices.Chunk(output, 1+int(size)) {
			_, err := s.Write(piece)
			require.NoError(t, err)
		}
		require.Equal(t, string(output), shown.String())
		shown.Reset()
		s.reset()
		entered := bytes.LastIndex(output, []byte(enterAlternate)) > bytes.LastIndex(output, []byte(leaveAlternate))
		require.Equal(t, entered, strings.Contains(shown.String(), leaveAlternate))
	})
}
