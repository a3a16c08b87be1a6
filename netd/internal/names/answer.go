package names

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"quoll/internal/audit"
	"quoll/internal/policy/grant"
)

const (
	// ttl is how many seconds the guest may keep a fake address.
	ttl = 60

	// maxQueued is how many of the guest's queries may wait for a look-up. Further ones are refused at once.
	maxQueued = 64

	// answerTimeout bounds that wait and the look-up together.
	answerTimeout = 10 * time.Second

	// maxExplanation keeps a reply that says why it failed within the smallest datagram.
	maxExplanation = 160
)

// forwardedTypes are the types of record that the guest gets as the host's resolver gave them. None holds an address.
var forwardedTypes = []uint16{
	dns.TypeCAA, dns.TypeCNAME, dns.TypeMX, dns.TypeNAPTR, dns.TypeNS, dns.TypeSOA,
	dns.TypeSRV, dns.TypeSSHFP, dns.TypeTLSA, dns.TypeTXT,
}

// A request is a query that is well formed, and its reply so far.
type request struct {
	dns.Question
	reply dns.Msg
	name  string // as grants spell it
	limit int    // of a reply over UDP
}

// parse returns nil for what is not a query.
func parse(packed []byte) *request {
	var query dns.Msg
	if err := query.Unpack(packed); err != nil {
		return nil
	}
	if query.Response || query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		return nil
	}
	r := &request{Question: query.Question[0], limit: dns.MinMsgSize}
	r.reply.SetReply(&query)
	r.reply.RecursionAvailable = true
	if options := query.IsEdns0(); options != nil {
		r.limit = min(max(int(options.UDPSize()), dns.MinMsgSize), datagramSize)
		r.reply.SetEdns0(datagramSize, false)
	}
	return r
}

// fail sets the reply's code, and says why to a client that can hear it.
func (r *request) fail(rcode int, info uint16, why string) {
	r.reply.Rcode = rcode
	if options := r.reply.IsEdns0(); options != nil {
		text := "quoll: " + why[:min(len(why), maxExplanation)]
		options.Option = []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: info, ExtraText: text}}
	}
}

// pack returns the reply in at most so many bytes.
func (r *request) pack(limit int) []byte {
	r.reply.Truncate(limit)
	packed, _ := r.reply.Pack() // If it fails, the guest gets an empty reply, and asks again.
	return packed
}

// isAutomatic reports whether tools make this query by themselves, and do without an answer.
func (r *request) isAutomatic() bool {
	name := strings.ToLower(r.Name)
	isWebService := strings.HasPrefix(name, "_http._tcp.") || strings.HasPrefix(name, "_https._tcp.")
	return r.Qtype == dns.TypePTR || r.Qtype == dns.TypeSRV && isWebService
}

// admit has the reply sent at once and returns nil, unless the query needs a look-up and gets a place
// in the queue. Then it returns the rest of the work, which keeps that place until the reply has gone.
func (s *Server) admit(r *request, send func()) (finish func()) {
	if s.answerLocally(r) {
		send()
		return nil
	}
	select {
	case s.queueSlots <- struct{}{}:
	default:
		r.fail(dns.RcodeRefused, dns.ExtendedErrorCodeOther, errBusy.Error())
		send()
		return nil
	}
	return func() {
		s.answerByLookup(r)
		send()
		<-s.queueSlots
	}
}

// answerLocally reports whether it could finish the reply without a lookup.
func (s *Server) answerLocally(r *request) bool {
	p := s.policy.Current()
	name, err := grant.ParseName(r.Name)
	if err != nil {
		s.deny(r)
		return true
	}
	r.name = name
	wantsAddress := r.Qclass == dns.ClassINET && r.Qtype == dns.TypeA
	//guard:names-with-no-grant
	if !p.Granted.Knows(name) {
		switch {
		case !p.Asks() || r.isAutomatic():
			s.deny(r)
		case wantsAddress:
			s.giveFakeIP(r) // A connection to it then says which name to ask the user about.
		}
		return true
	}
	pinned := p.Granted.Pins(name)
	if wantsAddress {
		if pinned || s.isProxied(name) {
			s.giveFakeIP(r)
			return true
		}
		return false
	}
	// An empty reply says that the name exists, and has no such record.
	return pinned || r.Qclass != dns.ClassINET || !slices.Contains(forwardedTypes, r.Qtype)
}

func (s *Server) deny(r *request) {
	r.fail(dns.RcodeNameError, dns.ExtendedErrorCodeBlocked, "no grant covers this name")
	if !r.isAutomatic() {
		s.journal.Deny(strings.ToLower(strings.TrimSuffix(r.Name, ".")), audit.ReasonNoGrant)
	}
}

// isProxied reports whether a proxy would resolve the name, in which case the host need not be able to.
func (s *Server) isProxied(name string) bool {
	return s.proxies.For(name, 443) != nil || s.proxies.For(name, 80) != nil
}

func (s *Server) giveFakeIP(r *request) {
	header := dns.RR_Header{Name: r.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
	r.reply.Answer = []dns.RR{&dns.A{Hdr: header, A: s.fakeIPs.Address(r.name).AsSlice()}}
}

// answerByLookup sends a query of our own making, which holds nothing of the guest's but the name and the type.
func (s *Server) answerByLookup(r *request) {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	var err error
	if r.Qtype == dns.TypeA {
		err = s.giveFakeIPIfNameExists(ctx, r)
	} else {
		r.reply.Answer, err = s.resolver.records(ctx, r.name, r.Qtype)
		r.reply.Answer = slices.DeleteFunc(r.reply.Answer, func(record dns.RR) bool {
			return record.Header().Rrtype != r.Qtype && record.Header().Rrtype != dns.TypeCNAME
		})
	}
	switch {
	case errors.Is(err, ErrNoSuchName):
		r.reply.Rcode = dns.RcodeNameError
	case errors.Is(err, errBusy):
		r.fail(dns.RcodeRefused, dns.ExtendedErrorCodeOther, err.Error())
	case err != nil:
		r.fail(dns.RcodeServerFailure, dns.ExtendedErrorCodeNetworkError, err.Error())
	}
}

// giveFakeIPIfNameExists gives the fake address if the name has a real one of either family.
func (s *Server) giveFakeIPIfNameExists(ctx context.Context, r *request) error {
	for _, family := range Families {
		addrs, err := s.resolver.Lookup(ctx, r.name, family)
		if err != nil {
			return err
		}
		if len(addrs) > 0 {
			s.giveFakeIP(r)
			break
		}
	}
	return nil
}
