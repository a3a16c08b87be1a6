package grant

import (
	"net/netip"
	"slices"

	"quoll/internal/policy/address"
	"quoll/schemas/plan"
)

// A Policy is all of one VM's grants and pins. The zero Policy reaches nothing.
// Its decisions are about TCP, unless it was returned by the UDP method.
type Policy struct {
	grants []Grant
	pins   []Pin
	udp    bool
}

// NewPolicy parses grants and pins.
func NewPolicy(grants, pins []string) (Policy, error) {
	var p Policy
	for _, text := range grants {
		g, err := Parse(text)
		if err != nil {
			return Policy{}, err
		}
		p.grants = append(p.grants, g)
	}
	for _, text := range pins {
		pin, err := ParsePin(text)
		if err != nil {
			return Policy{}, err
		}
		p.pins = append(p.pins, pin)
	}
	return p, nil
}

// With returns the policy with one more grant.
func (p Policy) With(g Grant) Policy {
	p.grants = append(slices.Clip(p.grants), g)
	return p
}

// UDP returns the policy for datagrams.
func (p Policy) UDP() Policy {
	p.udp = true
	return p
}

// AllowsPublic reports whether every public address and name is granted on that port.
func (p Policy) AllowsPublic(port uint16) bool {
	return slices.ContainsFunc(p.grants, func(g Grant) bool { return g.kind == anyPublic && g.opens(port, p.udp) })
}

// Pins reports whether name, on any port, has an address that no look-up gave.
func (p Policy) Pins(name string) bool {
	return name == HostName || slices.ContainsFunc(p.pins, func(pin Pin) bool { return pin.name == name })
}

// Knows reports whether any port of name is granted. Names are as ParseName returns them.
func (p Policy) Knows(name string) bool {
	return slices.ContainsFunc(p.grants, func(g Grant) bool { return g.covers(name) })
}

// AllowsName reports whether the guest may connect to that port of name.
func (p Policy) AllowsName(name string, port uint16) bool {
	return slices.ContainsFunc(p.grants, func(g Grant) bool { return g.covers(name) && g.opens(port, p.udp) })
}

// AllowsAddress reports whether the guest may connect to dst without naming it.
func (p Policy) AllowsAddress(dst netip.AddrPort) bool {
	addr := dst.Addr().Unmap()
	return !address.Forbidden(addr) && slices.ContainsFunc(p.grants, func(g Grant) bool {
		return g.opens(dst.Port(), p.udp) && (g.prefix.Contains(addr) || g.kind == anyPublic && address.Public(addr))
	})
}

// AllowsAnswer reports whether a granted name may lead to dst, which a resolver gave for it.
func (p Policy) AllowsAnswer(dst netip.AddrPort) bool {
	return address.Public(dst.Addr()) || p.AllowsAddress(dst)
}

// Pinned returns the addresses that stand in for a look-up of name, if there are any.
func (p Policy) Pinned(name string, port uint16) []netip.Addr {
	if name == HostName {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	}
	var addrs []netip.Addr
	for _, pin := range p.pins {
		if pin.name == name && (pin.port == 0 || pin.port == port) {
			addrs = append(addrs, pin.addr)
		}
	}
	return addrs
}

// AllowList returns every address that the policy could lead to, for the supervisor to hold netd to. An entry with no
// prefix stands for every public address.
func (p Policy) AllowList() []plan.Reach {
	var list []plan.Reach
	for _, g := range p.grants {
		for _, port := range g.ports() {
			for _, reach := range p.reachOf(g, port) {
				if !slices.Contains(list, reach) {
					list = append(list, reach)
				}
			}
		}
	}
	return list
}

// reachOf returns where one of a grant's ports could lead.
func (p Policy) reachOf(g Grant, port uint16) []plan.Reach {
	if g.kind == addressRange {
		return []plan.Reach{{Prefix: g.prefix.String(), Port: port, UDP: g.udp}}
	}
	var reaches []plan.Reach
	if pinned := p.Pinned(g.name, port); len(pinned) > 0 && g.kind != subdomains {
		for _, addr := range pinned {
			reaches = append(reaches, plan.Reach{Prefix: singlePrefix(addr), Port: port, UDP: g.udp})
		}
		return reaches
	}
	reaches = append(reaches, plan.Reach{Port: port, UDP: g.udp})
	for _, pin := range p.pins {
		if g.covers(pin.name) && pin.appliesTo(port) {
			pinnedPort := max(port, pin.port) // They are the same, or one is zero for any.
			reaches = append(reaches, plan.Reach{Prefix: singlePrefix(pin.addr), Port: pinnedPort, UDP: g.udp})
		}
	}
	return reaches
}

func singlePrefix(addr netip.Addr) string { return netip.PrefixFrom(addr, addr.BitLen()).String() }

// Names lists the names that are granted one by one.
func (p Policy) Names() []string {
	var names []string
	for _, g := range p.grants {
		if g.kind == exactName || g.kind == hostLoopback {
			names = append(names, g.name)
		}
	}
	return names
}
