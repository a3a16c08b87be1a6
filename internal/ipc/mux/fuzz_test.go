package mux

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

// scripted is a peer that says its bytes and goes, and hears nothing.
type scripted struct{ io.Reader }

func (scripted) Write(p []byte) (int, error) { return len(p), nil }
func (scripted) Close() error                { return nil }

// FuzzSession lets the peer open two streams. Whatever it sends, we hold no more than those and their windows.
func FuzzSession(f *testing.F) {
	var honest []byte
	for _, body := range []frameBody{openFrame, dataFrame([]byte("text")), creditFrame(0), finishFrame, closeFrame} {
		for _, id := range []uint32{2, 4, 6} {
			frame, err := new(builder).build(id, body)
			require.NoError(f, err)
			honest = append(honest, frame...)
			f.Add(bytes.Clone(honest))
		}
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		s := New(scripted{bytes.NewReader(sent)}, Odd, 2)
		require.ErrorIs(t, s.Wait(), ErrLost)
		require.LessOrEqual(t, len(s.streams), 2)
		for id, stream := range s.streams {
			data, _ := io.ReadAll(stream)
			require.True(t, id%2 == 0 && len(data) <= min(firstWindow, len(sent)))
		}
	})
}
