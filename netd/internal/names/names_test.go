package names

import (
	"fmt"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/netd/internal/journal"
	"quoll/netd/internal/policy"
	"quoll/netd/internal/proxy"
	"quoll/schemas/settings"
)

func TestTheFakeIPTableIsBoundedAndNeverMixesNamesUp(t *testing.T) {
	var table FakeIPTable
	for i := range 3 * maxNames {
		name := fmt.Sprint(i, ".wild.test")
		addr := table.Address(name)
		require.True(t, FakeRange.Contains(addr))
		require.Equal(t, name, table.Name(addr))
	}
	assert.Len(t, table.names, maxNames)
	assert.Len(t, table.addrs, maxNames)
}

// Whatever the guest asks, only a granted name is looked up, and a reply fits its datagram.
func FuzzQuery(f *testing.F) {
	for name, kind := range map[string]uint16{
		"x.a.test.": dns.TypeA, "X.A.test.": dns.TypeTXT, "b.test.": dns.TypeA, `x\.a.test.`: dns.TypeSRV,
	} {
		plain := new(dns.Msg).SetQuestion(name, kind)
		for _, query := range []*dns.Msg{plain, plain.Copy().SetEdns0(4096, true)} {
			packed, err := query.Pack()
			require.NoError(f, err)
			f.Add(packed)
		}
	}
	granted, err := policy.New(settings.NetPolicy{Grants: []string{"*.a.test"}})
	require.NoError(f, err)
	enforcer := policy.NewEnforcer()
	enforcer.Set(granted)
	host := HostConfig{HostsFile: "203.0.113.1 x.a.test"}
	resolver := NewResolver(func() (HostConfig, error) { return host, nil }, nil)
	noProxies, err := proxy.NewChooser(settings.Proxies{}, nil)
	require.NoError(f, err)
	s := NewServer(enforcer, &FakeIPTable{}, resolver, noProxies, &journal.Writer{Record: func(audit.Event) {}})
	f.Fuzz(func(t *testing.T, packed []byte) {
		r := parse(packed)
		if r == nil {
			return
		}
		var replies [][]byte
		if finish := s.admit(r, func() { replies = append(replies, r.pack(r.limit)) }); finish != nil {
			require.Regexp(t, `^([a-z0-9_-]+\.)+a\.test$`, r.name)
			finish()
		}
		require.Len(t, replies, 1)
		require.LessOrEqual(t, len(replies[0]), r.limit)
		require.NoError(t, new(dns.Msg).Unpack(replies[0]))
	})
}
