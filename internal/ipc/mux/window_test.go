package mux

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAQueueGivesBackWhatWasWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	noise := rand.NewChaCha8([32]byte{})
	var q queue
	var model bytes.Buffer
	for range 20_000 {
		sizes := []int{0, 1, blockSize - 1, blockSize, random.IntN(3 * blockSize)}
		piece := make([]byte, sizes[random.IntN(len(sizes))])
		if random.IntN(2) == 0 {
			_, _ = noise.Read(piece)
			q.write(piece)
			model.Write(piece)
		} else {
			require.True(t, bytes.Equal(model.Next(len(piece)), piece[:q.read(piece)]))
		}
		require.Equal(t, model.Len(), q.size)
		require.Equal(t, q.size == 0, q.first == nil)
	}
}

// carry sends so many bytes, and reads them.
func carry(t *testing.T, near, far *Stream, size int) {
	t.Helper()
	go func() { _, _ = near.Write(make([]byte, size)) }()
	_, err := io.CopyN(io.Discard, far, int64(size))
	require.NoError(t, err)
}

func TestStreamsShareOneReserve(t *testing.T) {
	const count = 100
	opener, acceptor := pair(t, count)
	var nears, fars []*Stream
	total := 0
	for range count {
		near, far := open(t, opener, acceptor)
		carry(t, near, far, 2*maxWindow)
		nears = append(nears, near)
		fars = append(fars, far)
		total += far.window
	}
	assert.Equal(t, maxWindow, fars[0].window)
	assert.LessOrEqual(t, total, count*firstWindow+reserveSize)

	for i := range 20 * count {
		carry(t, nears[i%count], fars[i%count], maxWindow)
	}
	assert.Greater(t, fars[count-1].window, reserveSize/count/2, "the last to come gets its share of the reserve")

	for _, far := range fars {
		require.NoError(t, far.Close())
		require.NoError(t, far.Close())
	}
	assert.Zero(t, acceptor.reserve.taken)
}
