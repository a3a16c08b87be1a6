// Package nic ends the guest's Ethernet frames in gVisor's netstack. The guest may send any bytes.
package nic

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"quoll/internal/guestnet"
	"quoll/internal/ipc/nicwire"
	"quoll/internal/membudget"
)

const (
	nicID     tcpip.NICID = 1
	frameSize             = header.EthernetMinimumSize + guestnet.MTU

	// MaxBuffer bounds what netstack holds for a connection, in each direction.
	MaxBuffer = 256 << 10
)

var (
	// Gateway is netd's own address.
	Gateway = ip(guestnet.GatewayAddress)

	// Guest is the only IPv4 address that the guest may send from.
	Guest = ip(guestnet.GuestAddress)

	guest6     = ip(guestnet.GuestAddress6)
	guestMAC   = mac(guestnet.GuestMAC)
	gatewayMAC = mac(guestnet.GatewayMAC)
)

func ip(text string) tcpip.Address { return tcpip.AddrFromSlice(netip.MustParseAddr(text).AsSlice()) }

func mac(text string) tcpip.LinkAddress {
	address, _ := net.ParseMAC(text) // It is one of our constants.
	return tcpip.LinkAddress(address)
}

// A NIC is a stack that answers for every address, and the wire that feeds it.
type NIC struct {
	Stack    *stack.Stack
	endpoint *endpoint
	wire     *nicwire.Wire
}

// New takes the socket of a nicwire. A nil clock is the real one.
func New(socket io.ReadWriter, clock tcpip.Clock) (*NIC, error) {
	wire := nicwire.New(socket)
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
		Clock:              clock,
	})
	e := &endpoint{Endpoint: channel.New(0, frameSize, gatewayMAC), batch: wire.NewBatch()}
	e.SupportedGSOKind = stack.HostGSOSupported
	// With no offload, netstack verifies the guest's checksums.
	//guard:checksums stack.CapabilityRXChecksumOffload
	e.LinkEPCapabilities = stack.CapabilityNone
	if failure := attach(s, e); failure != nil {
		return nil, fmt.Errorf("setting up netstack: %s", failure)
	}
	if failure := tuneTCP(s); failure != nil {
		return nil, fmt.Errorf("setting up netstack: %s", failure)
	}
	return &NIC{Stack: s, endpoint: e, wire: wire}, nil
}

// attach has the stack answer for every address, and send only to the guest's two.
func attach(s *stack.Stack, e *endpoint) tcpip.Error {
	if failure := s.CreateNIC(nicID, ethernet.New(e)); failure != nil {
		return failure
	}
	own := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: Gateway.WithPrefix()}
	if failure := s.AddProtocolAddress(nicID, own, stack.AddressProperties{}); failure != nil {
		return failure
	}
	if failure := s.SetPromiscuousMode(nicID, true); failure != nil {
		return failure
	}
	if failure := s.SetSpoofing(nicID, true); failure != nil {
		return failure
	}
	if failure := s.AddStaticNeighbor(nicID, ipv4.ProtocolNumber, Guest, guestMAC); failure != nil {
		return failure
	}
	if failure := s.AddStaticNeighbor(nicID, ipv6.ProtocolNumber, guest6, guestMAC); failure != nil {
		return failure
	}
	//guard:route-to-the-guest header.IPv4EmptySubnet
	onlyGuest := Guest.WithPrefix().Subnet()
	s.SetRouteTable([]tcpip.Route{
		{Destination: onlyGuest, NIC: nicID},
		{Destination: guest6.WithPrefix().Subnet(), NIC: nicID},
	})
	return nil
}

func tuneTCP(s *stack.Stack) tcpip.Error {
	for _, option := range []tcpip.SettableTransportProtocolOption{
		new(tcpip.TCPSACKEnabled(true)),
		&tcpip.TCPSendBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: MaxBuffer, Max: MaxBuffer},
		&tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: MaxBuffer, Max: MaxBuffer},
		// The link neither reorders nor delays, so nothing old can arrive after a connection has closed.
		new(tcpip.TCPTimeWaitTimeoutOption(time.Second)),
	} {
		if failure := s.SetTransportProtocolOption(tcp.ProtocolNumber, option); failure != nil {
			return failure
		}
	}
	return nil
}

// Run feeds the stack, while the budget has room, until the wire fails or ends. It tells report how many frames it has
// discarded, and why.
func (n *NIC) Run(budget *membudget.Budget, report func(reason string, count uint32)) error {
	discards := newDiscardCounter(report)
	defer discards.close()
	frame := make([]byte, header.EthernetMinimumSize+guestnet.SendMTU)
	for {
		size, err := n.wire.Read(frame)
		if err != nil {
			return fmt.Errorf("reading the NIC: %w", err)
		}
		budget.Count(size)
		budget.Wait(nil)
		if reason := n.deliver(frame[:size]); reason != accepted {
			discards.add(reason)
		}
	}
}

func (n *NIC) deliver(frame []byte) dropReason {
	if reason := filter(frame); reason != accepted {
		return reason
	}
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame)})
	n.endpoint.InjectInbound(0, packet)
	packet.DecRef()
	return accepted
}
