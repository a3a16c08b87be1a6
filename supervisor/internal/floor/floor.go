// Package floor is the coarse limit under netd: the addresses and ports that a VM's grants imply.
// It holds when netd has been taken over, and knows nothing of names.
package floor

import (
	"bytes"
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

// maxHostsFile keeps a huge block list within one RPC result.
const maxHostsFile = 8 << 20

// A Floor decides netd's connects.
type Floor struct {
	reaches    []plan.Reach
	resolvConf string
	ownAddrs   func() ([]net.Addr, error)
}

// New returns the floor that opens these reaches.
func New(reaches []plan.Reach) *Floor { return &Floor{reaches, "/etc/resolv.conf", net.InterfaceAddrs} }

// Permits reports whether netd may be connected to dst.
func (f *Floor) Permits(dst netip.AddrPort, udp bool) bool {
	addr := dst.Addr().Unmap()
	isResolver := dst.Port() == 53 && slices.Contains(f.Resolvers(), addr.String())
	if address.Forbidden(addr) {
		return isResolver && address.Metadata(addr)
	}
	// Only netd can tell whether a VPN is making up addresses.
	couldBeNamed := address.Public(addr) || address.InVPNRange(addr)
	return isResolver || slices.ContainsFunc(f.reaches, func(r plan.Reach) bool {
		prefix, _ := netip.ParsePrefix(r.Prefix) // One that cannot be read contains nothing.
		return r.UDP == udp && (r.Port == 0 || r.Port == dst.Port()) &&
			(prefix.Contains(addr) || r.Prefix == "" && couldBeNamed && !f.own(addr))
	})
}

// own reports whether addr is one of the host's, or may be.
func (f *Floor) own(addr netip.Addr) bool {
	addrs, err := f.ownAddrs()
	return err != nil || slices.ContainsFunc(addrs, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(address.Destination(addr).AsSlice())
	})
}

// Resolvers returns the host's name servers as they are now. A VM whose grants need no look-up
// gets none, so that DNS is no way out of it.
func (f *Floor) Resolvers() []string {
	if !slices.ContainsFunc(f.reaches, func(r plan.Reach) bool { return r.Prefix == "" }) {
		return nil
	}
	conf := head(f.resolvConf) // Without the file, the C library asks the local host too.
	var servers []string
	for line := range strings.Lines(string(conf)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "nameserver" {
			if addr, err := netip.ParseAddr(fields[1]); err == nil && addr.Zone() == "" {
				servers = append(servers, addr.Unmap().String())
			}
		}
	}
	if len(servers) == 0 {
		return []string{"127.0.0.1"}
	}
	return servers
}

// Hosts returns the host's hosts file unread, for netd.
func Hosts() []byte { return head("/etc/hosts") }

// head returns the start of a file, or nothing. A hosts file that blocks advertisers can be huge.
func head(path string) []byte {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	var text bytes.Buffer
	_, _ = text.ReadFrom(io.LimitReader(file, maxHostsFile)) // What could be read still serves.
	return text.Bytes()
}
