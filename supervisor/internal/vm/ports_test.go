package vm

import (
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	wires "quoll/schemas/link"
	"quoll/schemas/plan"
)

func TestNetdCanAnswerOnlyWhoeverSentToAPort(t *testing.T) {
	published, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	file, err := published.File()
	require.NoError(t, err)
	defer file.Close()
	fd, err := syscall.Dup(int(file.Fd()))
	require.NoError(t, err)
	ours, theirs, err := wires.Socketpair(syscall.SOCK_DGRAM)
	require.NoError(t, err)
	conn, err := net.FileConn(wires.Socket(ours, "ports"))
	require.NoError(t, err)
	v, netd := &VM{plan: &plan.Plan{Programs: []plan.Program{{Role: plan.Netd}, {Role: plan.Hypervisor}}}}, wires.Socket(theirs, "netd")
	v.ports.link = conn.(*net.UnixConn)
	v.Publish([]int{fd})

	client, err := net.Dial("udp", published.LocalAddr().String())
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.SetDeadline(time.Now().Add(time.Minute)))
	_, _ = client.Write([]byte("question"))
	buffer := make([]byte, 100)
	n, err := netd.Read(buffer)
	require.NoError(t, err)
	require.Equal(t, "question", string(buffer[9:n]))

	head := slices.Clone(buffer[:9])
	for i := 1; i < len(head); i++ {
		forged := slices.Clone(head)
		forged[i]++
		_, _ = netd.Write(append(forged, "forged"...))
	}
	_, _ = netd.Write(head[:8])
	_, _ = netd.Write(append(head, "answer"...))
	n, err = client.Read(buffer)
	require.NoError(t, err)
	assert.Equal(t, "answer", string(buffer[:n]))
}
