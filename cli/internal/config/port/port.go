// Package port reads the values of --publish. A project's file may be a guest's work, so none is trusted.
package port

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// maxPorts bounds a VM's published ports.
const maxPorts = 64

// A Port is one of the guest's that can be reached at the host.
type Port struct {
	// Address is empty for loopback, in both families.
	Address string `json:"address"`

	// Host is zero if a free port is to be picked.
	Host     uint16 `json:"host"`
	Guest    uint16 `json:"guest"`
	Protocol string `json:"protocol"`
}

// At returns where the port is on the host.
func (p Port) At() string {
	if p.Address == "" {
		return fmt.Sprint("localhost:", p.Host)
	}
	return net.JoinHostPort(p.Address, fmt.Sprint(p.Host))
}

// String returns the port in a form that --publish takes.
func (p Port) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s:%d/%s", p.At(), p.Guest, p.Protocol), "/tcp")
}

// Parse reads a port as --publish takes it.
func Parse(text string) (Port, error) {
	rest, protocol, _ := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "/")
	protocol = cmp.Or(protocol, "tcp")
	if protocol != "tcp" && protocol != "udp" {
		return Port{}, fmt.Errorf("a port is /tcp or /udp, not /%s", protocol)
	}
	address, host, guest := splitPort(rest)
	hostPort, hostErr := strconv.ParseUint(host, 10, 16)
	guestPort, guestErr := strconv.ParseUint(guest, 10, 16)
	if hostErr != nil || guestErr != nil || guestPort == 0 {
		const syntax = "[[ADDR:]HOST:]GUEST[/udp]"
		return Port{}, fmt.Errorf("cannot read %q: write %s with one port on each side, such as 8080:80", text, syntax)
	}
	port := Port{Host: uint16(hostPort), Guest: uint16(guestPort), Protocol: protocol}
	if address == "" || address == "localhost" {
		return port, nil
	}
	addr, err := netip.ParseAddr(strings.Trim(address, "[]"))
	if err != nil || addr.Zone() != "" || addr.IsMulticast() {
		return Port{}, fmt.Errorf("%q is not an address to listen on; use 0.0.0.0 for all of the host's", address)
	}
	port.Address = addr.Unmap().String()
	return port, nil
}

// splitPort splits [[ADDR:]HOST:]GUEST from its end, since an address may have colons.
func splitPort(text string) (address, host, guest string) {
	last := strings.LastIndex(text, ":")
	if last < 0 {
		return "", text, text
	}
	host, guest = text[:last], text[last+1:]
	if i := strings.LastIndex(host, ":"); i >= 0 {
		address, host = host[:i], host[i+1:]
	}
	if host == "" && address != "" {
		host = "0" // As in Docker.
	}
	return address, host, guest
}

// Matches takes one number for either side's port, or the port as it was given.
func (p Port) Matches(text string) bool {
	typed, err := Parse(text)
	if err != nil {
		return false
	}
	if strings.Contains(text, ":") {
		return typed == p
	}
	return typed.Protocol == p.Protocol && (typed.Host == p.Host || typed.Guest == p.Guest)
}

// Check refuses too many ports, and two at one place on the host.
func Check(ports []Port) error {
	if len(ports) > maxPorts {
		return fmt.Errorf("a VM can publish at most %d ports", maxPorts)
	}
	for i, a := range ports {
		for _, b := range ports[:i] {
			if a.Host != 0 && a.At() == b.At() && a.Protocol == b.Protocol {
				return fmt.Errorf("%s is published to both %d and %d; give each a host port of its own",
					a.At(), b.Guest, a.Guest)
			}
		}
	}
	return nil
}
