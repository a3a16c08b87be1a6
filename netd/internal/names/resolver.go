package names

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"quoll/netd/internal/proxy"

	"github.com/miekg/dns"
)

const (
	// maxLookUps bounds the queries that the host's resolver sees at once.
	maxLookUps = 16

	// queryTimeout is the C library's.
	queryTimeout = 5 * time.Second

	// datagramSize is the largest answer that crosses any network whole.
	datagramSize = 1232
)

// Absent is a name that does not exist. VPNs pass over those under .invalid and .test, and answer for this one.
const Absent = "no-such-name.example.com"

// ErrNoSuchName is a resolver's word that a name does not exist.
var ErrNoSuchName = errors.New("no such name")

// errBusy means that a query's time ran out before its turn came.
var errBusy = errors.New("too many look-ups")

// A Family is the type of record that holds one kind of address.
type Family uint16

// Families are in the order in which they are tried.
var Families = []Family{Family(dns.TypeA), Family(dns.TypeAAAA)}

// A Resolver looks granted names up, as the host would. It remembers no answer.
type Resolver struct {
	follower
	slots   chan struct{}
	connect proxy.Dial
}

// NewResolver follows the settings that host returns.
func NewResolver(host func() (Host, error), connect proxy.Dial) *Resolver {
	return &Resolver{follower{fetch: host}, make(chan struct{}, maxLookUps), connect}
}

// LookUp returns a name's addresses of one family, from the end of any chain of aliases. There may be none.
func (r *Resolver) LookUp(ctx context.Context, name string, family Family) (addrs []netip.Addr, _ error) {
	host, err := r.current()
	if err != nil {
		return nil, err
	}
	if listed, ok := host.listed[name]; ok {
		return slices.DeleteFunc(slices.Clone(listed), func(addr netip.Addr) bool { return addr.Is4() != (family == Families[0]) }), nil
	}
	records, err := r.records(ctx, name, uint16(family))
	for _, record := range records {
		var ip []byte
		switch record := record.(type) {
		case *dns.A:
			ip = record.A
		case *dns.AAAA:
			ip = record.AAAA
		}
		if addr, ok := netip.AddrFromSlice(ip); ok {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs, err
}

// records waits its turn. A query keeps its turn until it is answered, also if ctx ends first.
func (r *Resolver) records(ctx context.Context, name string, kind uint16) ([]dns.RR, error) {
	select {
	case r.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, errBusy
	}
	var records []dns.RR
	done := make(chan error, 1)
	go func() {
		defer func() { <-r.slots }()
		host, err := r.current()
		if err == nil {
			records, err = r.ask(ctx, host.Servers, new(dns.Msg).SetQuestion(dns.Fqdn(name), kind).SetEdns0(datagramSize, false))
		}
		done <- err
	}()
	select {
	case err := <-done:
		return records, err
	case <-ctx.Done():
		return nil, errors.New("the host's resolver did not answer in time")
	}
}

func (r *Resolver) exchange(network string, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	conn, err := r.connect(ctx, network, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: queryTimeout}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
	return reply, err
}

// ask tries each server in turn, twice over, until one knows whether the name exists.
func (r *Resolver) ask(ctx context.Context, servers []netip.AddrPort, query *dns.Msg) ([]dns.RR, error) {
	err := errors.New("the host has no resolver")
	for _, server := range slices.Repeat(servers, 2) {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		var reply *dns.Msg
		reply, err = r.exchange("udp", server, query)
		if reply != nil && reply.Truncated {
			reply, err = r.exchange("tcp", server, query)
		}
		switch {
		case err != nil:
		case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
			err, query.Extra = fmt.Errorf("%s answered %s", server.Addr(), dns.RcodeToString[reply.Rcode]), nil // It may not know EDNS.
		case len(reply.Question) != 1 || !strings.EqualFold(reply.Question[0].String(), query.Question[0].String()):
			err = fmt.Errorf("%s answered another question", server.Addr())
		case reply.Rcode == dns.RcodeNameError:
			return nil, ErrNoSuchName
		default:
			return reply.Answer, nil
		}
	}
	return nil, err
}
