package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/netd/internal/names"
)

func texts(records []dns.RR) (lines []string) {
	for _, record := range records {
		lines = append(lines, strings.Join(strings.Fields(record.String()), " "))
	}
	return lines
}

func TestRecordsMatchTheHostsResolver(t *testing.T) {
	w := newWitness(t, echo)
	r := newRig(t, "*.a.test"+w.port)
	services := []string{"_db._tcp.x.a.test. 30 IN SRV 1 2 5432 db.a.test."}
	notes := []string{`x.a.test. 30 IN TXT "one"`, `x.a.test. 30 IN TXT "two" "parts"`, `x.a.test. 30 IN TXT "three"`}
	var many, addresses []string
	for i := range 100 {
		many = append(many, fmt.Sprintf(`many.a.test. 30 IN TXT "record %d"`, i))
		addresses = append(addresses, fmt.Sprintf("set.a.test. A 10.0.0.%d", i))
	}
	addresses[99] = "set.a.test. A 203.0.113.99"
	r.serveDNS(zone(slices.Concat(services, notes, many, addresses)...))

	for _, network := range []string{"udp", "tcp"} {
		assert.Equal(t, services, texts(r.query(network, "_db._tcp.x.a.test", dns.TypeSRV).Answer))
		assert.Equal(t, notes, texts(r.query(network, "X.a.test", dns.TypeTXT).Answer))
		assert.Equal(t, dns.RcodeNameError, r.query(network, "missing.a.test", dns.TypeA).Rcode)
		for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeHTTPS} {
			reply := r.query(network, "x.a.test", kind)
			assert.True(t, reply.Rcode == dns.RcodeSuccess && len(reply.Answer) == 0,
				"an empty success, not a missing name")
		}
	}
	assert.True(t, r.query("udp", "many.a.test", dns.TypeTXT).Truncated)
	whole := r.query("tcp", "many.a.test", dns.TypeTXT)
	assert.False(t, whole.Truncated)
	assert.Equal(t, many, texts(whole.Answer))

	// The guest has one address for the set, and netd all of it: only the last may be reached.
	assert.True(t, names.FakeRange.Contains(r.resolve("set.a.test")))
	assert.True(t, r.reaches("tcp", "set.a.test"+w.port))
	assert.Equal(t, []netip.AddrPort{netip.MustParseAddrPort("203.0.113.99" + w.port)}, readLocked(r, &r.dialled))
}

func TestAnAliasWithRotatingAddresses(t *testing.T) {
	w, shut := newWitness(t, echo), newWitness(t, echo)
	r := newRig(t, "a.test"+w.port)
	var turn atomic.Int32
	r.serveDNS(func(_ dns.Question, reply *dns.Msg) {
		alias, _ := dns.NewRR("a.test. 1 CNAME edge.unlisted.test.")
		address, _ := dns.NewRR(fmt.Sprint("edge.unlisted.test. 1 A 203.0.113.", turn.Add(1)))
		reply.Answer = []dns.RR{alias, address}
	})
	answer := r.resolve("a.test").String()
	open := r.mustDial("tcp", answer+w.port)
	// This is past the records' life. Nothing in netd expires, so a minute would show no more.
	time.Sleep(1100 * time.Millisecond)
	assert.True(t, r.reaches("tcp", answer+w.port))
	assert.True(t, echoes(open, "still open"))
	assert.False(t, r.reaches("tcp", answer+shut.port))
	assert.False(t, r.reaches("tcp", "edge.unlisted.test"+w.port))
	want := []netip.AddrPort{
		netip.MustParseAddrPort("203.0.113.2" + w.port), netip.MustParseAddrPort("203.0.113.3" + w.port),
	}
	assert.Equal(t, want, readLocked(r, &r.dialled))
}

func TestTheHostsSettingsAreFollowed(t *testing.T) {
	w := newWitness(t, echo)
	r := newRig(t, "*.corp.test"+w.port)
	r.serveDNS(zone())
	require.False(t, r.resolve("b.corp.test").IsValid())
	r.serveDNS(zone("b.corp.test. A 10.0.0.2"))
	r.eventually("the new resolver is asked", func() bool { return r.resolve("b.corp.test").IsValid() })
	assert.False(t, r.reaches("tcp", "b.corp.test"+w.port))
	r.setGrants("*.corp.test"+w.port, "10.0.0.2"+w.port)
	assert.True(t, r.reaches("tcp", "b.corp.test"+w.port))

	r.mu.Lock()
	r.host.HostsFile = "2001:db8::3 other Listed.corp.test # b.corp.test\n"
	r.mu.Unlock()
	r.eventually("the hosts file is read", func() bool { return r.reaches("tcp", "listed.corp.test"+w.port) })
	assert.Equal(t, "[2001:db8::3]"+w.port, readLocked(r, &r.dialled)[1].String())
}

func TestAFloodOfQueriesIsBoundedAndAnswered(t *testing.T) {
	const flood = floodQueries
	r := newRig(t, "*.a.test")
	var atOnce, most atomic.Int32
	release := make(chan struct{})
	r.serveDNS(func(_ dns.Question, reply *dns.Msg) {
		defer atOnce.Add(-1)
		for now := atOnce.Add(1); most.Load() < now; {
			most.Store(now)
		}
		<-release
		reply.Rcode = dns.RcodeNameError
	})
	conn := &dns.Conn{Conn: r.mustDial("udp", nameServer.String())}
	codes := map[int]int{}
	read := func() {
		reply, err := conn.ReadMsg()
		require.NoError(t, err)
		codes[reply.Rcode]++
	}
	const admitted = 16 + 64
	for i := range flood {
		query := new(dns.Msg).SetQuestion(fmt.Sprintf("n%d.a.test.", i), dns.TypeA)
		require.NoError(t, conn.WriteMsg(query))
		if i >= admitted {
			read() // The resolver has answered nothing yet.
		}
	}
	r.eventually("the resolver is busy", func() bool { return atOnce.Load() >= 16 })
	close(release)
	for range admitted {
		read()
	}
	assert.Equal(t, map[int]int{dns.RcodeRefused: flood - admitted, dns.RcodeNameError: admitted}, codes)
	assert.EqualValues(t, 16, most.Load())
}

func TestQueriesThatToolsMakeByThemselvesAreNotJournalled(t *testing.T) {
	r := newRig(t, "a.test")
	for name, kind := range map[string]uint16{
		"_http._tcp.a.test": dns.TypeSRV, "1.0.18.198.in-addr.arpa": dns.TypePTR, "b.test": dns.TypeA,
	} {
		assert.Equal(t, dns.RcodeNameError, r.query("udp", name, kind).Rcode)
	}
	want := audit.Event{Kind: audit.EventDeny, Target: "b.test", Reason: audit.ReasonNoGrant}
	assert.Equal(t, []audit.Event{want}, readLocked(r, &r.events))
}
