//go:build brokered

package vm

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/schemas/broker"
	"quoll/schemas/plan"
)

// asBrokered returns a child's end of one link, in a VM that has no hypervisor process.
func asBrokered(t *testing.T, floor plan.Reach, role, name string) (*VM, *net.UnixConn) {
	folder := t.TempDir()
	v, err := New(&plan.Plan{
		Folder: folder, Journal: folder + "/journal", Floor: []plan.Reach{floor}, VmmdHasNic: true,
		Programs: []plan.Program{{Role: netd, Jail: plan.Jail{Connects: []string{"floor"}}}},
	})
	require.NoError(t, err)
	v.Publish(nil)
	conn, err := net.FileConn(v.wiring.take(role, func(l link) bool { return l.name == name }))
	require.NoError(t, errors.Join(err, conn.SetDeadline(time.Now().Add(time.Minute))))
	return v, conn.(*net.UnixConn)
}

func exchange(t *testing.T, conn *net.UnixConn, request []byte) (answer []byte, withSocket bool) {
	_, err := conn.Write(request)
	require.NoError(t, err)
	answer = make([]byte, 64)
	n, attached, _, _, err := conn.ReadMsgUnix(answer, make([]byte, 64))
	require.NoError(t, err)
	return answer[:n], attached > 0
}

func TestTheBrokerDialsOnlyWithinTheFloor(t *testing.T) {
	var at [2]netip.AddrPort
	for i := range at {
		witness, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer witness.Close()
		at[i] = netip.MustParseAddrPort(witness.Addr().String())
	}
	v, ports := asBrokered(t, plan.Reach{Prefix: "127.0.0.1/32", Port: at[0].Port()}, netd, "ports")
	for i, c := range []struct {
		to    netip.AddrPort
		udp   bool
		errno syscall.Errno
	}{{at[0], false, 0}, {at[1], false, syscall.EACCES}, {at[0], true, syscall.EACCES}} {
		answer, withSocket := exchange(t, ports, broker.Encode(broker.Dial{Label: broker.DialLabel, ID: uint64(i), Address: c.to.Addr().As16(), Port: c.to.Port(), UDP: c.udp}))
		assert.Equal(t, broker.Encode(broker.Answer{Label: broker.DialLabel, ID: uint64(i), Errno: uint16(c.errno)}), answer)
		assert.Equal(t, c.errno == 0, withSocket)
	}
	journal, _ := os.ReadFile(v.plan.Journal)
	assert.Contains(t, string(journal), at[1].String())
}

func TestTheBrokerGivesTheFileWireOnceForEachFsd(t *testing.T) {
	v, clients := asBrokered(t, plan.Reach{}, vmmd, "clients")
	for range 2 {
		for _, want := range []bool{true, false} {
			_, given := exchange(t, clients, []byte{broker.WireLabel})
			assert.Equal(t, want, given)
		}
		require.NoError(t, v.wiring.renew([]string{fsd}))
	}
}
