package relay

import (
	"context"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/policies/grant"
	"quoll/schemas/control"
)

// The floor would stop these too, so only a test without it shows that netd decides.
func TestNetdDecidesWithoutTheFloor(t *testing.T) {
	witness, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer witness.Close()
	at := netip.MustParseAddrPort(witness.Addr().String())
	origin := func(name string) string { return target{name: name, port: at.Port()}.String() }
	policy, err := grant.NewPolicy([]string{origin("pinned.test"), origin("rebound.test")}, []string{"pinned.test=127.0.0.1", "denied.test=127.0.0.1"})
	require.NoError(t, err)
	var lookedUp []string
	d := &Dialer{Policy: policy, Record: func(control.Event) {}, LookUp: func(_ context.Context, name string) ([]netip.Addr, error) {
		lookedUp = append(lookedUp, name)
		return []netip.Addr{at.Addr()}, nil
	}}
	for _, to := range []target{{name: "denied.test"}, {name: "unknown.test"}, {name: "rebound.test"}, {addr: at.Addr()}} {
		to.port = at.Port()
		_, err := d.dial(to)
		assert.ErrorIs(t, err, errDenied, to)
	}
	assert.Equal(t, []string{"rebound.test"}, lookedUp)

	_, err = (&Relay{Dialer: d}).dialOrigin(origin("pinned.test"))
	require.ErrorIs(t, err, errDenied, "credd gets only the origins that have a secret")
	conn, err := (&Relay{Dialer: d, Intercepted: []string{origin("pinned.test")}}).dialOrigin(origin("pinned.test"))
	require.NoError(t, err)
	require.NoError(t, conn.Close())
}
