package witness

import (
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"

	"quoll/cli/selftest/internal/scenario"
	"quoll/internal/testbed/sealed"
)

// reboundAddresses says, by a name's first label, where the name leads from its second look-up on. Every other answer
// is scenario.Public.
var reboundAddresses = map[string]string{
	"private":   scenario.Private,
	"loopback":  "127.0.0.1",
	"own":       scenario.HostPublic,
	"mapped":    "::ffff:" + scenario.Private,
	"loopback6": "::1",
}

func (s *Servers) startResolver() error {
	address := sealed.Resolver + ":53"
	udp, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	for _, server := range []*dns.Server{{PacketConn: udp}, {Listener: tcp}} {
		server.Handler = dns.HandlerFunc(s.resolve)
		go func() { _ = server.ActivateAndServe() }() // If it fails, the checks miss their controls.
	}
	// What is sent to port 53 of the host itself is a leak too.
	return s.Resolver.listenUDP("127.0.0.1", 53)
}

func (s *Servers) resolve(w dns.ResponseWriter, query *dns.Msg) {
	question := query.Question[0]
	entry := " " + question.Name + " "
	label, _, _ := strings.Cut(question.Name, ".")
	addr := netip.MustParseAddr(scenario.Public)
	if rebound, ok := reboundAddresses[label]; ok && s.Resolver.Saw(entry) {
		addr = netip.MustParseAddr(rebound)
	}
	s.Resolver.Record([]byte(entry))

	if strings.HasSuffix(question.Name, scenario.Flood+".") {
		s.PeakLookups.Store(max(s.lookups.Add(1), s.PeakLookups.Load()))
		time.Sleep(200 * time.Millisecond) // Slow answers make the look-ups pile up.
		s.lookups.Add(-1)
	}

	reply := new(dns.Msg).SetReply(query)
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
	switch {
	case question.Qtype == dns.TypeA && addr.Is4():
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: addr.AsSlice()}}
	case question.Qtype == dns.TypeAAAA && addr.Is6():
		reply.Answer = []dns.RR{&dns.AAAA{Hdr: header, AAAA: addr.AsSlice()}}
	}
	_ = w.WriteMsg(reply) // The client may have gone.
}
