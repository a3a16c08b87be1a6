package e2e

const screen, dial, flood = "netd/internal/nic/screen.go", "netd/internal/relay/dial.go", "schemas/journal/flood.go"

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
	{"netd's memory budget", "stalls", []edit{{"netd", "netd/network.go", "s.memory > 0", "false"}}},
	{"the journal's rate", "journal-floods", []edit{{"supervisor", flood, "1 << 20, 8 << 10", "1 << 30, 8 << 10"}}},
	{"the journal's budget for each kind", "journal-floods", []edit{
		{"supervisor", "schemas/journal/journal.go", "[2]string{source, event.Kind}", "[2]string{source}"}, {"supervisor", flood, "return !n.seen[", "return false && !n.seen["},
		{"supervisor", flood, "1 << 20, 8 << 10", "1 << 20, 8"}, {"supervisor", flood, "size := lineOverhead\n", "size := 1 << 11\nif true { return size }\n"},
	}},
	{"folding repeats", "journal-floods", []edit{{"supervisor", flood, "most > 0 &&", "false &&"}}},
	{"bounded lines", "journal-floods", []edit{{"supervisor", "schemas/journal/journal.go", "size += storedRuneSize(r)\n		if", "size += utf8.RuneLen(r)\n		if"}}},
	{"keeping the first lines", "journal-floods", []edit{{"supervisor", "schemas/journal/condense.go", "k != nil &&", "false &&"}}},
}
