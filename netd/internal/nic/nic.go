// Package nic ends the guest's Ethernet frames in gVisor's netstack. The guest may send any bytes.
package nic

import (
	"fmt"
	"io"
	"net"
	"net/netip"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"quoll/schemas/agent"
)

const (
	id        tcpip.NICID = 1
	frameSize             = header.EthernetMinimumSize + agent.MTU
)

var (
	// Gateway is netd's own address.
	Gateway = tcpip.AddrFrom4(netip.MustParseAddr(agent.GatewayAddress).As4())

	guest      = tcpip.AddrFrom4(netip.MustParseAddr(agent.GuestAddress).As4())
	guestMAC   = mac(agent.GuestMAC)
	gatewayMAC = mac(agent.GatewayMAC)
)

func mac(text string) tcpip.LinkAddress {
	address, _ := net.ParseMAC(text) // A constant.
	return tcpip.LinkAddress(address)
}

// A NIC is a stack that answers for every address, and the wire that feeds it.
type NIC struct {
	Stack    *stack.Stack
	endpoint *endpoint
}

// New takes a wire that carries one frame in each read and write.
func New(wire io.ReadWriter) (*NIC, error) {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	e := &endpoint{channel.New(0, frameSize, gatewayMAC), wire}
	address := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: Gateway.WithPrefix()}
	for _, err := range []tcpip.Error{
		s.CreateNIC(id, ethernet.New(e)),
		s.AddProtocolAddress(id, address, stack.AddressProperties{}),
		s.SetPromiscuousMode(id, true),
		s.SetSpoofing(id, true),
		s.AddStaticNeighbor(id, ipv4.ProtocolNumber, guest, guestMAC),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPSACKEnabled(true))),
	} {
		if err != nil {
			return nil, fmt.Errorf("setting up netstack: %s", err)
		}
	}
	s.SetRouteTable([]tcpip.Route{{Destination: guest.WithPrefix().Subnet(), NIC: id}})
	return &NIC{s, e}, nil
}

// Run feeds the stack until the wire fails.
func (n *NIC) Run() error {
	frame := make([]byte, frameSize)
	for {
		size, err := n.endpoint.wire.Read(frame)
		if err != nil && err != io.EOF { //nolint:errorlint // An empty datagram reads as exactly io.EOF.
			return fmt.Errorf("reading the NIC: %w", err)
		}
		if admit(frame[:size]) {
			packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame[:size])})
			n.endpoint.InjectInbound(0, packet)
			packet.DecRef()
		}
	}
}

// admit keeps from netstack all that an honest guest has no need to send.
func admit(frame []byte) bool {
	if len(frame) < header.EthernetMinimumSize || header.Ethernet(frame).SourceAddress() != guestMAC {
		return false
	}
	payload := frame[header.EthernetMinimumSize:]
	switch header.Ethernet(frame).Type() {
	case header.ARPProtocolNumber:
		request := header.ARP(payload)
		return request.IsValid() && request.Op() == header.ARPRequest &&
			tcpip.AddrFrom4Slice(request.ProtocolAddressSender()) == guest &&
			tcpip.AddrFrom4Slice(request.ProtocolAddressTarget()) == Gateway
	case header.IPv4ProtocolNumber:
		ip := header.IPv4(payload)
		if !ip.IsValid(len(payload)) || ip.SourceAddress() != guest || ip.More() || ip.FragmentOffset() != 0 ||
			ip.HeaderLength() != header.IPv4MinimumSize {
			return false
		}
		protocol := ip.TransportProtocol()
		return protocol == header.TCPProtocolNumber || protocol == header.UDPProtocolNumber ||
			protocol == header.ICMPv4ProtocolNumber && ip.DestinationAddress() == Gateway
	}
	return false
}

// An endpoint writes straight to the wire, and waits while it is full instead of dropping frames.
type endpoint struct {
	*channel.Endpoint
	wire io.ReadWriter
}

func (e *endpoint) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for i, packet := range packets.AsSlice() {
		frame := packet.ToView()
		_, err := e.wire.Write(frame.AsSlice())
		frame.Release()
		if err != nil {
			return i, &tcpip.ErrClosedForSend{}
		}
	}
	return packets.Len(), nil
}
