package nicwire

import (
	"bytes"
	"io"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// messages is a socket that keeps them apart.
type messages [][]byte

func (m *messages) Write(data []byte) (int, error) {
	*m = append(*m, bytes.Clone(data))
	return len(data), nil
}

func (m *messages) Read(data []byte) (int, error) {
	if len(*m) == 0 {
		return 0, io.EOF
	}
	size := copy(data, (*m)[0])
	*m = (*m)[1:]
	return size, nil
}

func TestFramesArriveAsTheyWereSent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var socket messages
		wire := &Wire{socket: &socket, hasLengths: rapid.Bool().Draw(t, "hasLengths")}
		sizes := rapid.SliceOf(rapid.OneOf(rapid.IntRange(1, 1514), rapid.IntRange(1, 32014))).Draw(t, "sizes")
		batch := wire.NewBatch()
		for i, size := range sizes {
			copy(batch.Add(size), bytes.Repeat([]byte{byte(i)}, size))
		}
		require.NoError(t, batch.Flush())
		frame := make([]byte, maxMessage)
		for i, size := range sizes {
			got, err := wire.Read(frame)
			require.NoError(t, err)
			require.Equal(t, bytes.Repeat([]byte{byte(i)}, size), frame[:got])
		}
		require.Empty(t, socket)
		require.False(t, wire.HasMore())
	})
}

// Whatever a message holds, the next is read whole.
func FuzzMessage(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x01a\x00\x00\x00\x00\xff\xff\xff\xffb"))
	f.Fuzz(func(t *testing.T, message []byte) {
		wire := New(&messages{message, []byte("\x00\x00\x00\x04next")})
		frame := make([]byte, 64)
		for first := true; first || wire.HasMore(); first = false {
			size, err := wire.Read(frame)
			require.NoError(t, err)
			require.True(t, bytes.Contains(message, frame[:size]))
		}
		size, err := wire.Read(frame)
		require.NoError(t, err)
		require.Equal(t, "next", string(frame[:size]))
	})
}

// QEMU may call sendmsg on its NIC, and seccomp cannot see the address in that.
func TestTheWireCannotBeAimedElsewhere(t *testing.T) {
	reachesDecoy := func(wireType, decoyType int, peerHasGone bool) bool {
		address := &unix.SockaddrUnix{Name: filepath.Join(t.TempDir(), "d")}
		decoy, err := unix.Socket(unix.AF_UNIX, decoyType|unix.SOCK_NONBLOCK, 0)
		require.NoError(t, err)
		defer unix.Close(decoy)
		require.NoError(t, unix.Bind(decoy, address))
		_ = unix.Listen(decoy, 1) // A datagram socket needs none.
		wire, err := unix.Socketpair(unix.AF_UNIX, wireType, 0)
		require.NoError(t, err)
		defer unix.Close(wire[0])
		if peerHasGone {
			require.NoError(t, unix.Close(wire[1]))
		} else {
			defer unix.Close(wire[1])
		}
		for range 2 { // The first error may disconnect it.
			_ = unix.Sendmsg(wire[0], []byte("frame"), nil, address, unix.MSG_NOSIGNAL)
		}
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(decoy), Events: unix.POLLIN}}, 0)
		require.NoError(t, err)
		return ready > 0
	}
	for _, peerHasGone := range []bool{false, true} {
		assert.True(t, reachesDecoy(unix.SOCK_DGRAM, unix.SOCK_DGRAM, peerHasGone), "the control")
		for _, decoyType := range []int{unix.SOCK_DGRAM, unix.SOCK_SEQPACKET, unix.SOCK_STREAM} {
			assert.False(t, reachesDecoy(SocketType, decoyType, peerHasGone))
		}
	}
}
