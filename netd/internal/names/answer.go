package names

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"quoll/internal/policy/grant"
)

const (
	ttl = 60

	// maxQueued is how many of the guest's queries may wait for a look-up. Further ones are refused at once.
	maxQueued = 64

	// answerTimeout bounds that wait and the look-up together.
	answerTimeout = 10 * time.Second
)

// forwarded are the types of record that the guest gets as the host's resolver gave them. None holds an address.
var forwarded = []uint16{
	dns.TypeCAA, dns.TypeCNAME, dns.TypeMX, dns.TypeNAPTR, dns.TypeNS, dns.TypeSOA, dns.TypeSRV, dns.TypeSSHFP, dns.TypeTLSA, dns.TypeTXT,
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
	if query.Unpack(packed) != nil || query.Response || query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		return nil
	}
	r := &request{Question: query.Question[0], limit: dns.MinMsgSize}
	r.reply.SetReply(&query).RecursionAvailable = true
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
		options.Option = []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: info, ExtraText: "quoll: " + why[:min(len(why), 160)]}}
	}
}

// pack returns nil if it fails.
func (r *request) pack(limit int) []byte {
	r.reply.Truncate(limit)
	packed, _ := r.reply.Pack()
	return packed
}

// unasked reports whether tools make this query by themselves, and do without an answer.
func (r *request) unasked() bool {
	name := strings.ToLower(r.Name)
	return r.Qtype == dns.TypePTR || r.Qtype == dns.TypeSRV && (strings.HasPrefix(name, "_http._tcp.") || strings.HasPrefix(name, "_https._tcp."))
}

// admit has the reply sent at once and returns nil, unless the query needs a look-up and gets a place
// in the queue. Then it returns the rest of the work, which keeps that place until the reply has gone.
func (s *Server) admit(r *request, send func()) (finish func()) {
	if !s.settle(r) {
		select {
		case s.places <- struct{}{}:
			return func() {
				s.lookUp(r)
				send()
				<-s.places
			}
		default:
			r.fail(dns.RcodeRefused, dns.ExtendedErrorCodeOther, errBusy.Error())
		}
	}
	send()
	return nil
}

// settle reports whether it could finish the reply without a look-up.
func (s *Server) settle(r *request) bool {
	policy := s.policy()
	name, err := grant.ParseName(r.Name)
	switch r.name = name; {
	case err == nil && s.Asking() && !r.unasked() && !policy.Knows(name):
		if r.Qclass == dns.ClassINET && r.Qtype == dns.TypeA {
			s.giveAddress(r)
		}
	case err != nil || !policy.Knows(name):
		r.fail(dns.RcodeNameError, dns.ExtendedErrorCodeBlocked, "no grant covers this name")
		if !r.unasked() {
			s.denied(strings.ToLower(strings.TrimSuffix(r.Name, ".")))
		}
	case r.Qclass != dns.ClassINET || r.Qtype != dns.TypeA && (!slices.Contains(forwarded, r.Qtype) || policy.Pins(name)):
		// The name exists, and has no such record.
	case r.Qtype == dns.TypeA && (policy.Pins(name) || s.proxied(name)):
		s.giveAddress(r)
	default:
		return false
	}
	return true
}

func (s *Server) giveAddress(r *request) {
	heading := dns.RR_Header{Name: r.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
	r.reply.Answer = []dns.RR{&dns.A{Hdr: heading, A: s.book.Address(r.name).AsSlice()}}
}

// lookUp sends a query of our own making, which holds nothing of the guest's but the name and the type.
func (s *Server) lookUp(r *request) {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	var err error
	if r.Qtype == dns.TypeA {
		err = s.lookForAddress(ctx, r)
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

// lookForAddress gives the made-up address if the name has a real one of either family.
func (s *Server) lookForAddress(ctx context.Context, r *request) error {
	for _, family := range Families {
		if addrs, err := s.resolver.LookUp(ctx, r.name, family); err != nil {
			return err
		} else if len(addrs) > 0 {
			s.giveAddress(r)
			break
		}
	}
	return nil
}
