// Package allowlist is the supervisor's coarse limit on netd: the addresses and ports that a VM's grants imply.
// It holds when netd has been taken over, and knows nothing of names. Jail policies call it the "floor".
package allowlist

import (
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"quoll/internal/policy/address"
	"quoll/schemas/plan"
)

// ConnectTarget is the name by which a jail's policy lets its process connect to what the list permits.
const ConnectTarget = "floor"

const (
	dnsPort = 53

	// maxFileSize keeps a hosts file that blocks advertisers, which can be huge, within one RPC result.
	maxFileSize = 8 << 20
)

// A List decides which destinations netd may be connected to.
type List struct {
	entries    []plan.Reach
	resolvConf string
	hostAddrs  func() ([]net.Addr, error)
}

// New returns the list that permits these entries.
func New(entries []plan.Reach) *List {
	return &List{entries: entries, resolvConf: "/etc/resolv.conf", hostAddrs: net.InterfaceAddrs}
}

// Permits reports whether netd may be connected to dst.
func (l *List) Permits(dst netip.AddrPort, udp bool) bool {
	addr := dst.Addr().Unmap()
	isResolver := dst.Port() == dnsPort && slices.Contains(l.Resolvers(), addr.String())
	if address.Forbidden(addr) {
		// Some clouds serve DNS at their metadata address.
		return isResolver && address.Metadata(addr)
	}
	if isResolver {
		return true
	}
	for _, entry := range l.entries {
		portMatches := entry.Port == 0 || entry.Port == dst.Port()
		if entry.UDP == udp && portMatches && l.covers(entry, addr) {
			return true
		}
	}
	return false
}

// covers reports whether addr is among the entry's addresses.
func (l *List) covers(entry plan.Reach, addr netip.Addr) bool {
	if isForNames(entry) {
		// Only netd can tell whether a VPN is making up addresses, so their range counts as public here.
		couldHaveName := address.Public(addr) || address.InVPNRange(addr)
		return couldHaveName && !l.mayBeHost(addr)
	}
	prefix, err := netip.ParsePrefix(entry.Prefix)
	return err == nil && prefix.Contains(addr)
}

// isForNames reports whether the entry stands for a grant by name, which may resolve to any public address.
func isForNames(entry plan.Reach) bool { return entry.Prefix == "" }

// mayBeHost reports whether addr is one of the host's own. It fails closed if those cannot be listed.
func (l *List) mayBeHost(addr netip.Addr) bool {
	hostAddrs, err := l.hostAddrs()
	if err != nil {
		return true
	}
	return slices.ContainsFunc(hostAddrs, func(hostAddr net.Addr) bool {
		network, ok := hostAddr.(*net.IPNet)
		return ok && network.IP.Equal(address.Destination(addr).AsSlice())
	})
}

// Resolvers returns the host's name servers as they are now. A VM whose grants need no look-up
// gets none, so that DNS is no way out of it.
func (l *List) Resolvers() []string {
	if !slices.ContainsFunc(l.entries, isForNames) {
		return nil
	}
	var servers []string
	for line := range strings.Lines(string(readStart(l.resolvConf))) {
		fields := strings.Fields(line)
		if len(fields) < 2 || fields[0] != "nameserver" {
			continue
		}
		if addr, err := netip.ParseAddr(fields[1]); err == nil && addr.Zone() == "" {
			servers = append(servers, addr.Unmap().String())
		}
	}
	if len(servers) == 0 {
		return []string{"127.0.0.1"} // The C library falls back to the local host too.
	}
	return servers
}

// HostsFile returns the host's hosts file, for netd to parse.
func HostsFile() []byte { return readStart("/etc/hosts") }

// readStart returns up to maxFileSize bytes of a file, or nothing if it cannot be opened.
func readStart(path string) []byte {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, maxFileSize)) // What could be read is still of use.
	return data
}
