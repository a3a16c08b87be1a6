package names

import (
	"context"
	"fmt"
	"net/netip"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/policies/grant"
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

func TestAnswers(t *testing.T) {
	policy, err := grant.NewPolicy([]string{"a.test"}, nil)
	require.NoError(t, err)
	var denied []string
	s := &Server{Policy: policy, Book: &Book{}, Denied: func(name string) { denied = append(denied, name) }}
	ask := func(name string, kind uint16) (reply dns.Msg) {
		query, err := new(dns.Msg).SetQuestion(name, kind).Pack()
		require.NoError(t, err)
		require.NoError(t, reply.Unpack(s.answer(query)))
		return reply
	}
	assert.Contains(t, ask("A.Test.", dns.TypeA).Answer[0].String(), s.Book.Address("a.test").String())
	six := ask("a.test.", dns.TypeAAAA)
	assert.Equal(t, dns.RcodeSuccess, six.Rcode, "an empty success, not a missing name")
	assert.Empty(t, six.Answer)
	for _, name := range []string{"b.test.", `a\.test.`} {
		assert.Equal(t, dns.RcodeNameError, ask(name, dns.TypeA).Rcode)
	}
	assert.Equal(t, []string{"b.test", `a\.test`}, denied)
	assert.Nil(t, s.answer([]byte("not a query")))
}

func TestTheHostsFileComesFirst(t *testing.T) {
	r := NewResolver(func(context.Context) (Host, error) {
		return Host{Hosts: "::1 A.test\n10.0.0.1 other a.test # b.test\n"}, nil
	})
	addrs, err := r.LookUp(t.Context(), "a.test")
	require.NoError(t, err)
	assert.Equal(t, []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.IPv6Loopback()}, addrs)
	_, err = r.LookUp(t.Context(), "b.test")
	assert.ErrorContains(t, err, "no resolver")
}
