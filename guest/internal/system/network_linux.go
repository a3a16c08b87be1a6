package system

import (
	"bytes"
	"errors"
	"log"
	"net"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/port"
	"quoll/internal/guestnet"
	"quoll/internal/ipc/agentwire"
)

// startNetwork brings up loopback and the NIC.
func startNetwork() error {
	loopback, loopbackErr := netlink.LinkByName("lo")
	nic, err := netlink.LinkByName("eth0")
	if err == nil && port.Told(agentwire.LargeFramesArgument) {
		err = netlink.LinkSetMTU(nic, guestnet.SendMTU)
	}
	if err := errors.Join(loopbackErr, err); err != nil {
		return err
	}
	// netd discards neighbour discovery, so the kernel is to try none. Without IPv6 it has no such files.
	for name, value := range map[string]string{"addr_gen_mode": "1", "accept_ra": "0", "accept_dad": "0"} {
		_ = os.WriteFile("/proc/sys/net/ipv6/conf/eth0/"+name, []byte(value), 0)
	}
	err = errors.Join(
		netlink.LinkSetUp(loopback),
		netlink.LinkSetARPOff(nic),
		netlink.LinkSetUp(nic),
		attach(nic, guestnet.GuestAddress, guestnet.GatewayAddress, net.CIDRMask(guestnet.PrefixLength, 32)),
	)
	if err := attach(nic, guestnet.GuestAddress6, guestnet.GatewayAddress6, net.CIDRMask(guestnet.PrefixLength6, 128)); err != nil {
		log.Print("no IPv6: ", err) // Names still lead to IPv6 origins.
	}
	return err
}

// TakeName gives the guest its name, and points the resolver at netd.
func TakeName(hostname string) error {
	hosts, _ := os.ReadFile("/etc/hosts") // An image need not have one.
	for _, line := range []string{"127.0.0.1\tlocalhost\n", "::1\tlocalhost", "127.0.1.1\t" + hostname + "\n"} {
		if !bytes.Contains(hosts, []byte(line)) {
			hosts = append(bytes.TrimSpace(hosts), "\n"+line...)
			hosts = append(bytes.TrimSpace(hosts), '\n')
		}
	}
	provide("/etc/hosts", string(hosts))
	provide("/etc/hostname", hostname+"\n")
	provide("/etc/resolv.conf", "nameserver "+guestnet.GatewayAddress+"\n")
	return unix.Sethostname([]byte(hostname))
}

// attach gives the NIC an address, and a default route through netd.
func attach(nic netlink.Link, own, gateway string, mask net.IPMask) error {
	mac, _ := net.ParseMAC(guestnet.GatewayMAC) // A constant.
	return errors.Join(
		netlink.AddrAdd(nic, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(own), Mask: mask}}),
		netlink.NeighSet(&netlink.Neigh{LinkIndex: nic.Attrs().Index, State: netlink.NUD_PERMANENT, IP: net.ParseIP(gateway), HardwareAddr: mac}),
		netlink.RouteAdd(&netlink.Route{LinkIndex: nic.Attrs().Index, Gw: net.ParseIP(gateway)}),
	)
}

// provide replaces a file, or a link in its place. A full disk must not stop the boot.
func provide(path, text string) {
	if old, err := os.ReadFile(path); err == nil && string(old) == text {
		return
	}
	err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path+".new", []byte(text), 0o644))
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		log.Print(err)
	}
}
