package system

import (
	"bytes"
	"errors"
	"log"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"quoll/schemas/agent"
)

// SetUpNetwork brings up loopback and the NIC, and points the resolver at netd.
func SetUpNetwork(hostname string) error {
	loopback, loopbackErr := netlink.LinkByName("lo")
	nic, nicErr := netlink.LinkByName("eth0")
	if err := errors.Join(loopbackErr, nicErr); err != nil {
		return err
	}
	// netd speaks IPv4 to the guest, whatever the origin speaks. A kernel without IPv6 has no such file.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", []byte("1"), 0)
	address := &net.IPNet{IP: net.ParseIP(agent.GuestAddress), Mask: net.CIDRMask(agent.PrefixLength, 32)}

	hosts, _ := os.ReadFile("/etc/hosts") // An image need not have one.
	for _, line := range []string{"127.0.0.1\tlocalhost\n", "::1\tlocalhost", "127.0.1.1\t" + hostname + "\n"} {
		if !bytes.Contains(hosts, []byte(line)) {
			hosts = append(bytes.TrimSpace(hosts), "\n"+line...)
			hosts = append(bytes.TrimSpace(hosts), '\n')
		}
	}
	provide("/etc/hosts", string(hosts))
	provide("/etc/hostname", hostname+"\n")
	provide("/etc/resolv.conf", "nameserver "+agent.GatewayAddress+"\n")

	return errors.Join(
		unix.Sethostname([]byte(hostname)),
		netlink.LinkSetUp(loopback),
		netlink.AddrAdd(nic, &netlink.Addr{IPNet: address}),
		netlink.LinkSetUp(nic),
		netlink.RouteAdd(&netlink.Route{LinkIndex: nic.Attrs().Index, Gw: net.ParseIP(agent.GatewayAddress)}),
	)
}

// provide replaces a file in /etc, or a link in its place. A full disk must not stop the boot.
func provide(path, text string) {
	if old, err := os.ReadFile(path); err == nil && string(old) == text {
		return
	}
	err := errors.Join(os.MkdirAll("/etc", 0o755), os.WriteFile(path+".new", []byte(text), 0o644))
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		log.Print(err)
	}
}
