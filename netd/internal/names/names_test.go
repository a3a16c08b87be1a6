package names

import (
	"fmt"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/policy/grant"
)

func TestTheBookIsBoundedAndNeverMixesNamesUp(t *testing.T) {
	var book Book
	for i := range 3 * maxNames {
		name := fmt.Sprint(i, ".wild.test")
		addr := book.Address(name)
		require.True(t, MadeUp.Contains(addr))
		require.Equal(t, name, book.Name(addr))
	}
	assert.Len(t, book.names, maxNames)
	assert.Len(t, book.addrs, maxNames)
}

// Whatever the guest asks, only a granted name is looked up, and a reply fits its datagram.
func FuzzQuery(f *testing.F) {
	for name, kind := range map[string]uint16{"x.a.test.": dns.TypeA, "X.A.test.": dns.TypeTXT, "b.test.": dns.TypeA, `x\.a.test.`: dns.TypeSRV} {
		for _, query := range []*dns.Msg{new(dns.Msg).SetQuestion(name, kind), new(dns.Msg).SetQuestion(name, kind).SetEdns0(4096, true)} {
			packed, err := query.Pack()
			require.NoError(f, err)
			f.Add(packed)
		}
	}
	policy, err := grant.NewPolicy([]string{"*.a.test"}, nil)
	require.NoError(f, err)
	resolver := NewResolver(func() (Host, error) { return Host{Hosts: "203.0.113.1 x.a.test"}, nil }, nil)
	s := NewServer(&Book{}, resolver, func() grant.Policy { return policy }, func(string) bool { return false }, func(string) {})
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
