package names

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"quoll/netd/internal/hostsock"
)

const (
	// maxLookups bounds the queries that the host's resolver sees at once.
	//
	//guard:look-ups-at-once 1600
	maxLookups = 16

	// queryTimeout is the C library's.
	queryTimeout = 5 * time.Second

	// datagramSize is the largest answer that crosses any network whole.
	datagramSize = 1232
)

// Nonexistent is a name with which to detect a VPN that answers for every name. Those pass over names under .invalid
// and .test, and answer for this one.
const Nonexistent = "no-such-name.example.com"

// ErrNoSuchName is a resolver's word that a name does not exist.
var ErrNoSuchName = errors.New("no such name")

// errBusy means that a query's time ran out while maxLookups others were in progress.
var errBusy = errors.New("too many look-ups")

// A Family is the type of record that holds one kind of address.
type Family uint16

// The two families.
const (
	IPv4 = Family(dns.TypeA)
	IPv6 = Family(dns.TypeAAAA)
)

// Families are in the order in which they are tried.
var Families = []Family{IPv4, IPv6}

// A Resolver looks granted names up, as the host would. It remembers no answer.
type Resolver struct {
	config configCache
	slots  chan struct{}
	dial   hostsock.DialFunc
}

// NewResolver follows the config that fetch returns.
func NewResolver(fetch func() (HostConfig, error), dial hostsock.DialFunc) *Resolver {
	return &Resolver{config: configCache{fetch: fetch}, slots: make(chan struct{}, maxLookups), dial: dial}
}

// Refresh has the next lookup fetch the host's config. Which servers we may ask depends on the grants.
func (r *Resolver) Refresh() { r.config.expire() }

// Lookup returns a name's addresses of one family, from the end of any chain of aliases. There may be none.
func (r *Resolver) Lookup(ctx context.Context, name string, family Family) ([]netip.Addr, error) {
	config, err := r.config.get()
	if err != nil {
		return nil, err
	}
	if listed, ok := config.hosts[name]; ok {
		otherFamily := func(addr netip.Addr) bool { return addr.Is4() != (family == IPv4) }
		return slices.DeleteFunc(slices.Clone(listed), otherFamily), nil
	}
	records, err := r.records(ctx, name, uint16(family))
	if err != nil {
		return nil, err
	}
	var addrs []netip.Addr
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
	return addrs, nil
}

// records waits for a slot. A query keeps its slot until it is answered, also if ctx ends first.
func (r *Resolver) records(ctx context.Context, name string, recordType uint16) ([]dns.RR, error) {
	select {
	case r.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, errBusy
	}
	query := new(dns.Msg).SetQuestion(dns.Fqdn(name), recordType).SetEdns0(datagramSize, false)
	var records []dns.RR
	done := make(chan error, 1)
	go func() {
		defer func() { <-r.slots }()
		var err error
		records, err = r.askServers(ctx, query)
		done <- err
	}()
	select {
	case err := <-done:
		return records, err
	case <-ctx.Done():
		return nil, errors.New("the host's resolver did not answer in time")
	}
}

// askServers tries each server in turn, twice over, until one knows whether the name exists.
func (r *Resolver) askServers(ctx context.Context, query *dns.Msg) ([]dns.RR, error) {
	config, err := r.config.get()
	if err != nil {
		return nil, err
	}
	lastErr := errors.New("the host has no resolver")
	for _, server := range slices.Repeat(config.Servers, 2) {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		reply, err := r.exchange("udp", server, query)
		if reply != nil && reply.Truncated {
			reply, err = r.exchange("tcp", server, query)
		}
		switch {
		case err != nil:
			lastErr = err
		case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
			lastErr = fmt.Errorf("%s answered %s", server.Addr(), dns.RcodeToString[reply.Rcode])
			query.Extra = nil // It may not know EDNS.
		case len(reply.Question) != 1 || !strings.EqualFold(reply.Question[0].String(), query.Question[0].String()):
			lastErr = fmt.Errorf("%s answered another question", server.Addr())
		case reply.Rcode == dns.RcodeNameError:
			return nil, ErrNoSuchName
		default:
			return reply.Answer, nil
		}
	}
	return nil, lastErr
}

func (r *Resolver) exchange(network string, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	conn, err := r.dial(ctx, network, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := dns.Client{Timeout: queryTimeout}
	reply, _, err := client.ExchangeWithConn(query, &dns.Conn{Conn: conn})
	return reply, err
}
