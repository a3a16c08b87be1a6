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
	"quoll/internal/spawn"
)

// published is a VM's ports, bound. One port may have two sockets.
type published struct {
	ports   []config.Port // with the host's numbers that were picked
	sockets []spawn.File
	asked   []config.Port // one for each socket
	picked  []config.Port
}

func (p *published) close() {
	for _, socket := range p.sockets {
		_ = socket.Close()
	}
}

// add binds a port. Whatever becomes of it, p must be closed.
func (p *published) add(port config.Port) error {
	// A free port that was picked for IPv4 may be taken for IPv6.
	const picks = 16
	sockets, bound, err := bindPort(port)
	for try := 1; port.Host == 0 && errors.Is(err, syscall.EADDRINUSE) && try < picks; try++ {
		sockets, bound, err = bindPort(port)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		hint := fmt.Sprintf("choose another port, or let Quoll pick one with -p 0:%d", port.Guest)
		if errno == syscall.EADDRNOTAVAIL {
			hint = "name an address of this host's, or 0.0.0.0 for all of them"
		}
		return fmt.Errorf("cannot publish at %s: %w\nhint: %s", port.At(), errno, hint)
	}
	for _, socket := range sockets {
		p.sockets = append(p.sockets, spawn.File{Name: "port", File: socket})
		p.asked = append(p.asked, port)
	}
	picked := port.Host == 0
	port.Host = bound
	if p.ports = append(p.ports, port); picked {
		p.picked = append(p.picked, port)
	}
	return err
}

// announce tells the user of the ports that were picked.
func (p *published) announce() {
	for _, port := range p.picked {
		report.Say(fmt.Sprintf("the guest's port %d/%s is published at %s", port.Guest, port.Protocol, port.At()))
	}
}

func bindPort(port config.Port) ([]*os.File, uint16, error) {
	if port.Address != "" {
		socket, bound, err := bind(port.Protocol, port.Address, port.Host)
		return []*os.File{socket}, bound, err
	}
	four, bound, err := bind(port.Protocol, "127.0.0.1", port.Host)
	if err != nil {
		return nil, 0, err
	}
	six, _, err := bind(port.Protocol, "::1", bound)
	if errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT) {
		return []*os.File{four}, bound, nil // The host has no IPv6.
	} else if err != nil {
		return nil, 0, errors.Join(err, four.Close())
	}
	return []*os.File{four, six}, bound, nil
}

func bind(network, address string, port uint16) (*os.File, uint16, error) {
	addr, err := netip.ParseAddr(address)
	if err != nil {
		return nil, 0, err
	}
	at, udp := netip.AddrPortFrom(addr, port), network == "udp"
	if addr.Is4() {
		network += "4" // Or 0.0.0.0 would take in IPv6 too.
	}
	if udp {
		socket, err := net.ListenUDP(network, net.UDPAddrFromAddrPort(at))
		if err != nil {
			return nil, 0, err
		}
		defer socket.Close()
		file, err := socket.File()
		return file, netip.MustParseAddrPort(socket.LocalAddr().String()).Port(), err
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false) // netd gets plain TCP sockets, and no other kind.
	listener, err := config.Listen(context.Background(), network, at.String())
	if err != nil {
		return nil, 0, err
	}
	defer listener.Close()
	file, err := listener.(*net.TCPListener).File()
	return file, netip.MustParseAddrPort(listener.Addr().String()).Port(), err
}
