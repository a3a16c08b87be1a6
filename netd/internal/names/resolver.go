package names

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// maxLookUps bounds the look-ups that the host's resolver sees at once.
	maxLookUps = 16

	queryTimeout = 3 * time.Second
)

// A Host is how the host resolves names at one moment.
type Host struct {
	Servers []netip.AddrPort
	Hosts   string // the hosts file
}

// A Resolver looks granted names up, as the host would.
type Resolver struct {
	host  func(context.Context) (Host, error)
	slots chan struct{}
}

// NewResolver asks host before each look-up, so it follows the host's settings as they change.
func NewResolver(host func(context.Context) (Host, error)) *Resolver {
	return &Resolver{host, make(chan struct{}, maxLookUps)}
}

// LookUp returns at least one address, those of IPv4 first.
func (r *Resolver) LookUp(ctx context.Context, name string) ([]netip.Addr, error) {
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	host, err := r.host(ctx)
	if err != nil {
		return nil, err
	}
	if addrs := inHostsFile(host.Hosts, name); len(addrs) > 0 {
		return addrs, nil
	}
	var (
		found [2][]netip.Addr
		errs  [2]error
		both  sync.WaitGroup
	)
	for i, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		both.Go(func() { found[i], errs[i] = ask(ctx, host.Servers, name, kind) })
	}
	both.Wait()
	if addrs := slices.Concat(found[:]...); len(addrs) > 0 {
		return addrs, nil
	}
	if errs[0] == nil {
		errs[0] = errors.New("it has no address")
	}
	return nil, fmt.Errorf("looking up %s: %w", name, errs[0])
}

func inHostsFile(hosts, name string) []netip.Addr {
	var addrs []netip.Addr
	for line := range strings.Lines(hosts) {
		line, _, _ = strings.Cut(line, "#")
		if fields := strings.Fields(strings.ToLower(line)); len(fields) > 1 && slices.Contains(fields[1:], name) {
			if addr, err := netip.ParseAddr(fields[0]); err == nil && addr.Zone() == "" {
				addrs = append(addrs, addr.Unmap())
			}
		}
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addrs
}

// ask tries each server in turn, twice over, until one knows whether the name exists.
func ask(ctx context.Context, servers []netip.AddrPort, name string, kind uint16) ([]netip.Addr, error) {
	query := new(dns.Msg).SetQuestion(dns.Fqdn(name), kind)
	err := errors.New("the host has no resolver")
	for _, server := range slices.Repeat(servers, 2) {
		var reply *dns.Msg
		reply, _, err = (&dns.Client{Timeout: queryTimeout}).ExchangeContext(ctx, query, server.String())
		if err == nil && reply.Truncated {
			reply, _, err = (&dns.Client{Net: "tcp", Timeout: queryTimeout}).ExchangeContext(ctx, query, server.String())
		}
		if err == nil && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) {
			return addresses(reply), nil
		} else if err == nil {
			err = fmt.Errorf("%s answered %s", server.Addr(), dns.RcodeToString[reply.Rcode])
		}
	}
	return nil, err
}

// addresses takes them from the end of any chain of aliases.
func addresses(reply *dns.Msg) []netip.Addr {
	var addrs []netip.Addr
	for _, record := range reply.Answer {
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
	return addrs
}
