package e2e

const screen, dial = "netd/internal/nic/screen.go", "netd/internal/relay/dial.go"

var networkGuards = []guard{
	{"grants and the floor", "no-grant", []edit{noFloor, {"netd", "netd/internal/relay/grants.go", "allowedBy(p grant.Policy) bool {", "allowedBy(p grant.Policy) bool { if true { return true }"}}},
	{"names with no grant", "dns-leak", []edit{{"netd", "netd/internal/names/answer.go", "|| !policy.Knows(name)", ""}}},
	{"public answers and the floor", "dns-rebinding", []edit{noFloor, {"netd", dial, "f.under(p).AllowsAnswer(netip.AddrPortFrom(addr, f.port))", "true"}}},
	{"claims", "forged-names", []edit{{"netd", "netd/internal/claim/claim.go", `lowerASCII(strings.TrimSuffix(claim, ".")) != c.Name`, "false"}}},
	{"source MAC", "forged-sources", []edit{{"netd", screen, "header.Ethernet(frame).SourceAddress() != guestMAC", "false"}}},
	{"source address", "forged-sources", []edit{{"netd", screen, "ip.SourceAddress() != Guest", "false"}, {"netd", "netd/internal/nic/nic.go", "Guest.WithPrefix().Subnet()", "header.IPv4EmptySubnet"}}},
	{"IPv4 fragments", "fragments", []edit{{"netd", screen, "ip.More() || ip.FragmentOffset() != 0", "false"}}},
	{"IPv6 fragments", "fragments", []edit{{"netd", screen, "IPv6FragmentHeader:\n\t\treturn fragment", "IPv6FragmentHeader:\nreturn none"}}},
	{"DHCP", "impersonation", []edit{{"netd", screen, "return protocol == header.UDPProtocolNumber && len(datagram)", "return false && len(datagram)"}}},
	{"checksums", "checksum-hints", []edit{{"netd", "netd/internal/nic/nic.go", "	for _, err := range []tcpip.Error{", "e.LinkEPCapabilities = stack.CapabilityRXChecksumOffload\nfor _, err := range []tcpip.Error{"}}},
	{"look-ups at once", "floods", []edit{{"netd", "netd/internal/names/resolver.go", "maxLookUps = 16", "maxLookUps = 1600"}}},
}
