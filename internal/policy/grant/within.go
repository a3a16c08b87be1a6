package grant

import (
	"slices"

	"quoll/internal/policy/address"
)

// Within reports whether the ceiling's grants, together, open all that g does.
func (g Grant) Within(ceiling []Grant) bool {
	for _, port := range g.ports() {
		if !slices.ContainsFunc(ceiling, func(c Grant) bool { return c.opens(port, g.udp) && c.contains(g) }) {
			return false
		}
	}
	return true
}

// Overlaps reports whether the two grants open something in common.
func (g Grant) Overlaps(other Grant) bool {
	sharePort := slices.ContainsFunc(g.ports(), func(port uint16) bool {
		return other.opens(port, g.udp) || port == 0 && g.udp == other.udp
	})
	return sharePort && (g.contains(other) || other.contains(g))
}

// contains reports whether g has all the destinations of inner, whatever their ports.
func (g Grant) contains(inner Grant) bool {
	switch inner.kind {
	case addressRange:
		return g.kind == anyPublic && address.AllPublic(inner.prefix) ||
			g.prefix.Contains(inner.prefix.Addr()) && g.prefix.Bits() <= inner.prefix.Bits()
	case subdomains:
		return g.kind == anyPublic || g.kind == subdomains && (g.name == inner.name || g.covers(inner.name))
	case anyPublic:
		return g.kind == anyPublic
	default:
		return g.covers(inner.name)
	}
}

// Broad reports whether the grant opens every public address, or a range of over 65,536.
func (g Grant) Broad() bool {
	return g.kind == anyPublic || g.kind == addressRange && g.prefix.Addr().BitLen()-g.prefix.Bits() > 16
}
