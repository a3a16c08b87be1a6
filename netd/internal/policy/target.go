package policy

import (
	"net"
	"net/netip"
	"strconv"

	"quoll/internal/policy/grant"
)

// A Target is where the guest wants to go. It has a name or an address, never both.
type Target struct {
	Name string
	Addr netip.Addr
	Port uint16
	UDP  bool
}

// ParseOrigin reads HOST:PORT. What is malformed becomes a target that no list has.
func ParseOrigin(origin string) Target {
	host, portText, err := net.SplitHostPort(origin)
	if err != nil {
		return Target{}
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return Target{}
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return Target{Addr: addr, Port: uint16(port)}
	}
	return Target{Name: host, Port: uint16(port)}
}

// Host returns the name, or else the address.
func (t Target) Host() string {
	if t.Name == "" {
		return t.Addr.String()
	}
	return t.Name
}

// HostPort returns HOST:PORT.
func (t Target) HostPort() string { return net.JoinHostPort(t.Host(), strconv.Itoa(int(t.Port))) }

// String returns the grant that would open the target.
func (t Target) String() string {
	if t.UDP {
		return t.HostPort() + "/udp"
	}
	return t.HostPort()
}

// AllowedBy reports whether one of the grants opens the target.
//
//guard:grants true
func (t Target) AllowedBy(grants grant.Policy) bool {
	if t.Name == "" {
		return t.forProtocol(grants).AllowsAddress(netip.AddrPortFrom(t.Addr, t.Port))
	}
	return t.forProtocol(grants).AllowsName(t.Name, t.Port)
}

// MayLeadTo reports whether the grants let the target's name lead to an address that a resolver gave for it.
//
//guard:public-answers true
func (t Target) MayLeadTo(addr netip.Addr, grants grant.Policy) bool {
	return t.forProtocol(grants).AllowsAnswer(netip.AddrPortFrom(addr, t.Port))
}

func (t Target) forProtocol(grants grant.Policy) grant.Policy {
	if t.UDP {
		return grants.UDP()
	}
	return grants
}
