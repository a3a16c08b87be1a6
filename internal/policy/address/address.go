// Package address sorts IP addresses into the classes that grants speak of.
// netd and the supervisor's allow-list share it, so the two cannot disagree. Any address may be a guest's choice.
package address

import (
	"net/netip"
	"slices"
)

// metadata are the addresses at which clouds hand out a machine's credentials.
var metadata = prefixes(
	"169.254.169.254/32", "169.254.170.2/32", "169.254.170.23/32", "169.254.0.23/32",
	"100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32",
	"fd00:ec2::254/128", "fd00:ec2::23/128", "fd20:ce::254/128",
)

// special are the ranges that are not public although netip counts them as global unicast.
var special = prefixes(
	"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "240.0.0.0/4",
	"2001::/23",
)

var (
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour  = netip.MustParsePrefix("2002::/16")
	vpnRange   = netip.MustParsePrefix("198.18.0.0/15")
)

func prefixes(texts ...string) []netip.Prefix {
	list := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		list[i] = netip.MustParsePrefix(text)
	}
	return list
}

func within(list []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(list, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Destination returns where addr leads: for the IPv6 forms that wrap an IPv4 address, that address.
func Destination(addr netip.Addr) netip.Addr {
	addr = addr.WithZone("").Unmap()
	bytes := addr.As16()
	switch {
	case nat64.Contains(addr):
		return netip.AddrFrom4([4]byte(bytes[12:]))
	case sixToFour.Contains(addr):
		return netip.AddrFrom4([4]byte(bytes[2:6]))
	}
	return addr
}

// Forbidden reports whether no grant can open addr: it is a metadata service, or not one host.
func Forbidden(addr netip.Addr) bool {
	addr = Destination(addr)
	return !addr.IsValid() || addr.IsUnspecified() || addr.IsMulticast() ||
		addr == netip.AddrFrom4([4]byte{255, 255, 255, 255}) || within(metadata, addr)
}

// Metadata reports whether addr is a cloud's metadata service. Its port 53 is often the machine's resolver, and serves
// no metadata.
func Metadata(addr netip.Addr) bool { return within(metadata, Destination(addr)) }

// InVPNRange reports whether addr is of the kind with which VPNs such as Clash and Surge answer every look-up. They
// then carry a connection to it to the name's real host.
func InVPNRange(addr netip.Addr) bool { return vpnRange.Contains(addr.Unmap()) }

// Public reports whether addr is on the internet at large.
func Public(addr netip.Addr) bool {
	addr = Destination(addr)
	return !Forbidden(addr) && addr.IsGlobalUnicast() && !addr.IsPrivate() && !within(special, addr) &&
		(addr.Is4() || globalIPv6.Contains(addr))
}

// notGlobal are the ranges of IPv4 that netip knows not to be public.
var notGlobal = prefixes(
	"10.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16", "224.0.0.0/4",
)

// AllPublic reports whether every address of a range is public, or is one that no grant opens.
func AllPublic(prefix netip.Prefix) bool {
	if prefix.IsSingleIP() {
		return Public(prefix.Addr())
	}
	if prefix.Addr().Is6() {
		withinGlobal := globalIPv6.Contains(prefix.Addr()) && prefix.Bits() >= globalIPv6.Bits()
		if !withinGlobal || prefix.Overlaps(sixToFour) {
			return false
		}
	}
	return !slices.ContainsFunc(slices.Concat(notGlobal, special), prefix.Overlaps)
}
