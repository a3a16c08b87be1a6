package trail

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

func TestEveryRemovedFileIsClosed(t *testing.T) {
	// The pipe ends once every copy of its other end is closed.
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	hasEnded := func(within time.Duration) bool {
		require.NoError(t, reader.SetReadDeadline(time.Now().Add(within)))
		_, err := reader.Read(make([]byte, 1))
		return !os.IsTimeout(err)
	}
	stat, err := tree.Fstat(int(writer.Fd()))
	require.NoError(t, err)
	trail := New(stat.Device())
	for range 3*lateBatch + 1 {
		fd, err := unix.Dup(int(writer.Fd()))
		require.NoError(t, err)
		trail.CloseLater(fd, stat)
	}
	require.NoError(t, writer.Close())
	require.False(t, trail.IsEmpty())
	require.False(t, hasEnded(time.Millisecond))
	trail.Clear()
	require.True(t, trail.IsEmpty())
	require.True(t, hasEnded(time.Minute))
}
