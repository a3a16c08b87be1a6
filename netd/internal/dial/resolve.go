package dial

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"quoll/internal/policy/address"
	"quoll/netd/internal/names"
	"quoll/netd/internal/policy"
)

// proxiedLookupTimeout is how long we wait to learn whether a name that a proxy will resolve is private. Behind some
// proxies no name resolves.
const proxiedLookupTimeout = 2 * time.Second

// resolveAndConnect tries a name's addresses of one family, and then those of the other. It returns the first failure
// to connect or, if there was none, the first denial.
func (d *Dialer) resolveAndConnect(ctx context.Context, f *policy.Flow) (Route, error) {
	attempt := func(ctx context.Context, addr netip.Addr) (Route, error) {
		if err := d.checkAnswer(ctx, f, addr); err != nil {
			return Route{}, err
		}
		// addr is the address that was approved. Dial exactly this: a second lookup could differ.
		route, err := d.direct(ctx, f, addr)
		route.Unpinned = true
		return route, err
	}
	var reportErr error
	for _, family := range names.Families {
		addrs, err := d.Resolver.Lookup(ctx, f.Name, family)
		if err != nil {
			if reportErr == nil {
				reportErr = fmt.Errorf("looking up %s: %w", f.Name, err)
			}
			break
		}
		if len(addrs) == 0 {
			continue
		}
		route, err := tryEach(ctx, d.Timeout/2, addrs, attempt)
		if err == nil {
			return route, nil
		}
		if reportErr == nil || isDenial(reportErr) && !isDenial(err) {
			reportErr = err
		}
	}
	if reportErr == nil {
		reportErr = fmt.Errorf("%s has no address", f.Name)
	}
	return Route{}, reportErr
}

// checkAnswer judges an address that the host's resolver gave for the flow's name.
func (d *Dialer) checkAnswer(ctx context.Context, f *policy.Flow, addr netip.Addr) error {
	if address.InVPNRange(addr) && d.vpnFakesAddresses(ctx) {
		return nil
	}
	if f.Require(func(p *policy.Policy) bool { return f.MayLeadTo(addr, p.Granted) }) {
		return nil
	}
	const reason = "it leads to %s, which is not a public address; --resolve can pin a name to one that is not"
	return policy.Denial(fmt.Sprintf(reason, addr))
}

// vpnFakesAddresses reports whether a VPN is making up an address for every name. Otherwise the range that such VPNs
// use is some private network's.
func (d *Dialer) vpnFakesAddresses(ctx context.Context) bool {
	addrs, _ := d.Resolver.Lookup(ctx, names.Nonexistent, names.IPv4) // Without a VPN it fails.
	return slices.ContainsFunc(addrs, address.InVPNRange)
}

// checkProxiedName refuses a name for which the proxy might find an address that we would refuse.
func (d *Dialer) checkProxiedName(ctx context.Context, f *policy.Flow) error {
	ctx, cancel := context.WithTimeout(ctx, proxiedLookupTimeout)
	defer cancel()
	for _, family := range names.Families {
		addrs, lookupErr := d.Resolver.Lookup(ctx, f.Name, family)
		for _, addr := range addrs {
			if err := d.checkAnswer(ctx, f, addr); err != nil {
				return err
			}
		}
		if lookupErr != nil {
			break
		}
	}
	return nil
}
