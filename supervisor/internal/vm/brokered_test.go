//go:build brokered

package vm

import (
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/ipc/rights"
	"quoll/schemas/handoff"
	"quoll/schemas/plan"
)

// exchange returns the supervisor's answer to a request, and whether a socket came with it.
func exchange(t *testing.T, supervisor *rights.Handoff, request handoff.Message) (handoff.Message, bool) {
	require.NoError(t, supervisor.Send(request))
	answer, socket, err := supervisor.Receive()
	require.NoError(t, err)
	return answer, socket.Close() == nil
}

func TestTheBrokerDialsOnlyWithinTheAllowList(t *testing.T) {
	var at [2]netip.AddrPort
	for i := range at {
		witness, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer witness.Close()
		at[i] = netip.MustParseAddrPort(witness.Addr().String())
	}
	v := withoutChildren(t, plan.Reach{Prefix: "127.0.0.1/32", Port: at[0].Port()})
	ports := rights.NewHandoff(childEnd(t, v, netd, "ports"))
	for i, c := range []struct {
		to    string
		udp   bool
		errno syscall.Errno
	}{
		{at[0].String(), false, 0},
		{at[1].String(), false, syscall.EACCES},
		{at[0].String(), true, syscall.EACCES},
		{"localhost:1", false, syscall.EINVAL},
	} {
		request := handoff.Dial{ID: uint64(i), Address: c.to, UDP: c.udp}
		answer, withSocket := exchange(t, ports, handoff.Message{Which: handoff.MessageMsg_Which_dial, Dial: &request})
		assert.Equal(t, &handoff.Dialed{ID: uint64(i), Errno: uint16(c.errno)}, answer.Dialed)
		assert.Equal(t, c.errno == 0, withSocket)
	}
	journal, err := os.ReadFile(v.plan.Journal)
	require.NoError(t, err)
	assert.Contains(t, string(journal), at[1].String())
}

func TestTheBrokerGivesTheFileWireOnceForEachFsd(t *testing.T) {
	v := withoutChildren(t, plan.Reach{})
	clients := rights.NewHandoff(childEnd(t, v, vmmd, "clients"))
	for range 2 {
		for _, want := range []bool{true, false} {
			_, given := exchange(t, clients, handoff.Message{Which: handoff.MessageMsg_Which_filesWire})
			assert.Equal(t, want, given)
		}
		require.NoError(t, v.sockets.renew([]string{fsd}))
	}
}
