package vsock

import (
	"errors"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// port returns the host's and the guest's sides of a vsock port.
func port() (_ Accept, connect func() net.Conn) {
	waiting := make(chan net.Conn, 1)
	return func() (net.Conn, error) { return <-waiting, nil }, func() net.Conn {
		guest, host := net.Pipe()
		waiting <- host
		return guest
	}
}

func requireJoined(t *testing.T, a, b net.Conn) {
	t.Helper()
	go func() { _, _ = a.Write([]byte("x")) }()
	_, err := b.Read(make([]byte, 1))
	require.NoError(t, err)
}

func closed(conn net.Conn) bool {
	_, err := conn.Read(make([]byte, 1))
	return errors.Is(err, io.EOF)
}

func TestASecondConnectionToAWireIsRefused(t *testing.T) {
	accept, connect := port()
	guest := connect()
	agent, err := First(accept)
	require.NoError(t, err)
	assert.True(t, closed(connect()))
	requireJoined(t, guest, agent)
}

func TestEachFsdGetsOneConnection(t *testing.T) {
	accept, connect := port()
	wires := make(chan io.ReadWriteCloser, 2)
	go Join(accept, func() io.ReadWriteCloser { return <-wires })
	for range 2 {
		wire, fsd := net.Pipe()
		wires <- wire
		wires <- nil
		guest := connect()
		assert.True(t, closed(connect()))
		requireJoined(t, guest, fsd)
		requireJoined(t, fsd, guest)
		require.NoError(t, fsd.Close())
		assert.True(t, closed(guest))
	}
}
