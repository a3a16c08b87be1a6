// Package nic ends the guest's Ethernet frames in gVisor's netstack. The guest may send any bytes.
package nic

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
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
	"quoll/internal/membudget"
)

const (
	id        tcpip.NICID = 1
	frameSize             = header.EthernetMinimumSize + guestnet.MTU

	// MaxBuffer bounds what netstack holds for a connection, in each direction.
	MaxBuffer = 256 << 10
)

var (
	// Gateway is netd's own address.
	Gateway = ip(guestnet.GatewayAddress)

	// Guest is the guest's.
	Guest = ip(guestnet.GuestAddress)

	guest6     = ip(guestnet.GuestAddress6)
	guestMAC   = mac(guestnet.GuestMAC)
	gatewayMAC = mac(guestnet.GatewayMAC)
)

func ip(text string) tcpip.Address { return tcpip.AddrFromSlice(netip.MustParseAddr(text).AsSlice()) }

func mac(text string) tcpip.LinkAddress {
	address, _ := net.ParseMAC(text) // A constant.
	return tcpip.LinkAddress(address)
}

// A NIC is a stack that answers for every address, and the wire that feeds it.
type NIC struct {
	Stack    *stack.Stack
	endpoint *endpoint
}

// New takes a wire that carries one frame in each read and write. A nil clock is the real one.
func New(wire io.ReadWriter, clock tcpip.Clock) (*NIC, error) {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
		Clock:              clock,
	})
	e := &endpoint{channel.New(0, frameSize, gatewayMAC), wire}
	e.SupportedGSOKind = stack.GVisorGSOSupported // Netstack does its bookkeeping once for many segments. The frames are the same.
	for _, err := range []tcpip.Error{
		s.CreateNIC(id, ethernet.New(e)),
		s.AddProtocolAddress(id, tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: Gateway.WithPrefix()}, stack.AddressProperties{}),
		s.SetPromiscuousMode(id, true),
		s.SetSpoofing(id, true),
		s.AddStaticNeighbor(id, ipv4.ProtocolNumber, Guest, guestMAC),
		s.AddStaticNeighbor(id, ipv6.ProtocolNumber, guest6, guestMAC),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPSACKEnabled(true))),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &tcpip.TCPSendBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: MaxBuffer, Max: MaxBuffer}),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: MaxBuffer, Max: MaxBuffer}),
		// The link neither reorders nor delays, so nothing old can arrive after a connection has closed.
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPTimeWaitTimeoutOption(time.Second))),
	} {
		if err != nil {
			return nil, fmt.Errorf("setting up netstack: %s", err)
		}
	}
	s.SetRouteTable([]tcpip.Route{{Destination: Guest.WithPrefix().Subnet(), NIC: id}, {Destination: guest6.WithPrefix().Subnet(), NIC: id}})
	return &NIC{s, e}, nil
}

// Run feeds the stack, while the budget has room, until the wire fails. It tells report how many frames it has discarded, and why.
func (n *NIC) Run(budget *membudget.Budget, report func(reason string, count uint32)) error {
	discards := newTally(report)
	defer discards.close()
	frame := make([]byte, header.EthernetMinimumSize+guestnet.SendMTU)
	for {
		size, err := n.endpoint.wire.Read(frame)
		if err != nil && err != io.EOF { //nolint:errorlint // An empty datagram reads as exactly io.EOF.
			return fmt.Errorf("reading the NIC: %w", err)
		}
		budget.Count(size)
		budget.Wait(nil)
		if fault := n.deliver(frame[:size]); fault != none {
			discards.add(fault)
		}
	}
}

func (n *NIC) deliver(frame []byte) fault {
	fault := screen(frame)
	if fault == none {
		packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame)})
		n.endpoint.InjectInbound(0, packet)
		packet.DecRef()
	}
	return fault
}

// An endpoint writes straight to the wire, and waits while it is full instead of dropping frames.
type endpoint struct {
	*channel.Endpoint
	wire io.ReadWriter
}

func (e *endpoint) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for i, packet := range packets.AsSlice() {
		frame := packet.ToView()
		inviteLargeSegments(frame.AsSlice())
		_, err := e.wire.Write(frame.AsSlice())
		for tries := 0; errors.Is(err, syscall.ENOBUFS) && tries < 1000; tries++ { // So macOS says that the wire is full.
			time.Sleep(100 * time.Microsecond)
			_, err = e.wire.Write(frame.AsSlice())
		}
		frame.Release()
		if err != nil {
			return i, &tcpip.ErrClosedForSend{}
		}
	}
	return packets.Len(), nil
}
