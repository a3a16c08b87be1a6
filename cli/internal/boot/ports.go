package boot

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/internal/hint"
	"quoll/internal/spawn"
)

const (
	// maxSocketsPerPort is one for IPv4 and one for IPv6.
	maxSocketsPerPort = 2

	// maxPicks bounds the tries at a free port. One that was picked for IPv4 may be taken for IPv6.
	maxPicks = 16
)

// boundPorts are the host's sockets for some published ports. The zero value has none. It must be closed.
type boundPorts struct {
	// bound has each port with the number that it got on the host, and picked has those for which any would do.
	bound, picked []config.Port

	// asked has, for each of the sockets, its port as it was asked for.
	sockets []spawn.File
	asked   []config.Port
}

func (p *boundPorts) close() {
	for _, socket := range p.sockets {
		_ = socket.Close() // The supervisor has its own copy by now, or will never need one.
	}
}

// bind adds a port, and returns it with the number that it got on the host.
func (p *boundPorts) bind(port config.Port) (config.Port, error) {
	sockets, number, err := bindPort(port)
	for picks := 1; port.Host == 0 && errors.Is(err, syscall.EADDRINUSE) && picks < maxPicks; picks++ {
		sockets, number, err = bindPort(port)
	}
	if err != nil {
		return config.Port{}, explainBindError(port, err)
	}
	for _, socket := range sockets {
		p.sockets = append(p.sockets, spawn.File{Name: "port", File: socket})
		p.asked = append(p.asked, port)
	}
	bound := port
	bound.Host = number
	p.bound = append(p.bound, bound)
	if port.Host == 0 {
		p.picked = append(p.picked, bound)
	}
	return bound, nil
}

func explainBindError(port config.Port, err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return err
	}
	err = fmt.Errorf("cannot publish at %s: %w", port.At(), errno)
	if errno == syscall.EADDRNOTAVAIL {
		return hint.Wrap(err, "name an address of this host's, or 0.0.0.0 for all of them")
	}
	return hint.Wrapf(err, "choose another port, or let Quoll pick one with -p 0:%d", port.Guest)
}

// announce tells the user of the ports that were picked.
func (p *boundPorts) announce() {
	for _, port := range p.picked {
		report.Say(fmt.Sprintf("the guest's port %d/%s is published at %s", port.Guest, port.Protocol, port.At()))
	}
}

// bindPort binds a port's address or, if it has none, both loopback addresses. It returns the number that they got.
func bindPort(port config.Port) ([]*os.File, uint16, error) {
	if port.Address != "" {
		socket, number, err := bindSocket(port.Protocol, port.Address, port.Host)
		return []*os.File{socket}, number, err
	}
	ipv4, number, err := bindSocket(port.Protocol, "127.0.0.1", port.Host)
	if err != nil {
		return nil, 0, err
	}
	ipv6, _, err := bindSocket(port.Protocol, "::1", number)
	if errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT) {
		return []*os.File{ipv4}, number, nil // The host has no IPv6.
	}
	if err != nil {
		return nil, 0, errors.Join(err, ipv4.Close())
	}
	return []*os.File{ipv4, ipv6}, number, nil
}

func bindSocket(protocol, address string, port uint16) (*os.File, uint16, error) {
	addr, err := netip.ParseAddr(address)
	if err != nil {
		return nil, 0, err
	}
	network := protocol
	if addr.Is4() {
		network += "4" // Or 0.0.0.0 would take in IPv6 too.
	}
	if protocol == "udp" {
		return bindUDP(network, netip.AddrPortFrom(addr, port))
	}
	return bindTCP(network, netip.AddrPortFrom(addr, port))
}

func bindUDP(network string, at netip.AddrPort) (*os.File, uint16, error) {
	socket, err := net.ListenUDP(network, net.UDPAddrFromAddrPort(at))
	if err != nil {
		return nil, 0, err
	}
	defer socket.Close()
	file, err := socket.File()
	return file, socket.LocalAddr().(*net.UDPAddr).AddrPort().Port(), err
}

func bindTCP(network string, at netip.AddrPort) (*os.File, uint16, error) {
	var listenConfig net.ListenConfig
	listenConfig.SetMultipathTCP(false) // netd gets plain TCP sockets, and no other kind.
	listener, err := listenConfig.Listen(context.Background(), network, at.String())
	if err != nil {
		return nil, 0, err
	}
	defer listener.Close()
	file, err := listener.(*net.TCPListener).File()
	return file, listener.Addr().(*net.TCPAddr).AddrPort().Port(), err
}
