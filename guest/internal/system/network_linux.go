package system

import (
	"bytes"
	"log"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/port"
	"quoll/internal/guestnet"
	"quoll/internal/ipc/agentwire"
)

// startNetwork brings up loopback and the NIC.
func startNetwork() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := netlink.LinkSetUp(loopback); err != nil {
		return err
	}
	nic, err := startNIC()
	if err != nil {
		return err
	}
	mask := net.CIDRMask(guestnet.PrefixLength, 32)
	if err := addAddress(nic, guestnet.GuestAddress, guestnet.GatewayAddress, mask); err != nil {
		return err
	}
	mask6 := net.CIDRMask(guestnet.PrefixLength6, 128)
	if err := addAddress(nic, guestnet.GuestAddress6, guestnet.GatewayAddress6, mask6); err != nil {
		log.Print("no IPv6: ", err) // Names still lead to IPv6 origins.
	}
	return nil
}

func startNIC() (netlink.Link, error) {
	nic, err := netlink.LinkByName("eth0")
	if err != nil {
		return nil, err
	}
	if port.HasKernelArgument(agentwire.LargeFramesArgument) {
		if err := netlink.LinkSetMTU(nic, guestnet.SendMTU); err != nil {
			return nil, err
		}
	}
	// netd discards neighbour discovery, so the kernel is to try none. Without IPv6 it has no such files.
	for name, value := range map[string]string{"addr_gen_mode": "1", "accept_ra": "0", "accept_dad": "0"} {
		_ = os.WriteFile("/proc/sys/net/ipv6/conf/eth0/"+name, []byte(value), 0)
	}
	if err := netlink.LinkSetARPOff(nic); err != nil {
		return nil, err
	}
	return nic, netlink.LinkSetUp(nic)
}

// addAddress gives the NIC an address, and a default route through netd.
func addAddress(nic netlink.Link, own, gateway string, mask net.IPMask) error {
	if err := netlink.AddrAdd(nic, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(own), Mask: mask}}); err != nil {
		return err
	}
	mac, err := net.ParseMAC(guestnet.GatewayMAC)
	if err != nil {
		return err
	}
	index := nic.Attrs().Index
	gatewayIP := net.ParseIP(gateway)
	neighbour := &netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: gatewayIP, HardwareAddr: mac}
	if err := netlink.NeighSet(neighbour); err != nil {
		return err
	}
	return netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: gatewayIP})
}

// SetHostname gives the guest its name, and points the resolver at netd.
func SetHostname(hostname string) error {
	writeNames(hostname+"\n", "127.0.1.1\t"+hostname+"\n")
	return unix.Sethostname([]byte(hostname))
}

// PrepareHostname writes all that SetHostname would but for the name, which that then only has to append.
func PrepareHostname() { writeNames("", "") }

// writeNames takes the guest's own lines of /etc/hostname and /etc/hosts.
func writeNames(nameLine, hostsLine string) {
	hosts, _ := os.ReadFile("/etc/hosts") // An image need not have one.
	for _, line := range []string{"127.0.0.1\tlocalhost\n", "::1\tlocalhost", hostsLine} {
		if !bytes.Contains(hosts, []byte(line)) {
			hosts = append(bytes.TrimSpace(hosts), "\n"+line...)
			hosts = append(bytes.TrimSpace(hosts), '\n')
		}
	}
	replaceFile("/etc/hosts", string(hosts))
	replaceFile("/etc/hostname", nameLine)
	replaceFile("/etc/resolv.conf", "nameserver "+guestnet.GatewayAddress+"\n")
}
