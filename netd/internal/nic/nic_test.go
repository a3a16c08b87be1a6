package nic

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// A packet is a frame to build.
type packet struct {
	mac      tcpip.LinkAddress
	kind     tcpip.NetworkProtocolNumber
	from, to tcpip.Address
	protocol uint8
	flags    uint8
	offset   uint16
	payload  []byte
}

func datagramTo(port uint16) []byte { return []byte{0, 9, byte(port >> 8), byte(port), 0, 8, 0, 0} }

func four(change func(*packet)) []byte {
	p := packet{mac: guestMAC, kind: header.IPv4ProtocolNumber, from: Guest, to: ip("203.0.113.1"), protocol: 17, payload: datagramTo(9)}
	change(&p)
	heading := header.IPv4(make([]byte, header.IPv4MinimumSize))
	heading.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(heading) + len(p.payload)), TTL: 64, Protocol: p.protocol, Flags: p.flags, FragmentOffset: p.offset, SrcAddr: p.from, DstAddr: p.to,
	})
	heading.SetChecksum(^heading.CalculateChecksum())
	return p.frame(heading)
}

func six(change func(*packet)) []byte {
	p := packet{mac: guestMAC, kind: header.IPv6ProtocolNumber, from: guest6, to: ip("2001:db8::1"), protocol: 17, payload: datagramTo(9)}
	change(&p)
	heading := header.IPv6(make([]byte, header.IPv6MinimumSize))
	heading.Encode(&header.IPv6Fields{
		PayloadLength: uint16(len(p.payload)), TransportProtocol: tcpip.TransportProtocolNumber(p.protocol), HopLimit: 64, SrcAddr: p.from, DstAddr: p.to,
	})
	return p.frame(heading)
}

func (p packet) frame(heading []byte) []byte {
	frame := header.Ethernet(make([]byte, header.EthernetMinimumSize))
	frame.Encode(&header.EthernetFields{SrcAddr: p.mac, DstAddr: gatewayMAC, Type: p.kind})
	return append(append(frame, heading...), p.payload...)
}

var samples = map[fault][][]byte{
	none: {four(func(*packet) {}), six(func(*packet) {}), four(func(p *packet) { p.protocol, p.to = 1, Gateway })},
	malformed: {
		nil, four(func(p *packet) { p.kind = header.ARPProtocolNumber }), four(func(p *packet) { p.kind = header.IPv6ProtocolNumber }),
		six(func(p *packet) { p.to = ip("::ffff:127.0.0.1") }),
	},
	forgedSource: {four(func(p *packet) { p.mac = gatewayMAC }), four(func(p *packet) { p.from = Gateway }), six(func(p *packet) { p.from = ip("fe80::1") })},
	fragment: {
		four(func(p *packet) { p.flags = header.IPv4FlagMoreFragments }), four(func(p *packet) { p.offset = 8 }), six(func(p *packet) { p.protocol = 44 }),
	},
	routerAdvertisement: {six(func(p *packet) {
		p.from, p.to, p.protocol, p.payload = ip("fe80::1"), ip("ff02::1"), 58, []byte{134, 0, 0, 0}
	})},
	dhcp:       {four(func(p *packet) { p.payload = datagramTo(68) }), six(func(p *packet) { p.payload = datagramTo(546) })},
	notUnicast: {four(func(p *packet) { p.to = ip("255.255.255.255") }), four(func(p *packet) { p.to = ip("224.0.0.1") }), six(func(p *packet) { p.to = ip("ff02::1") })},
	unknownProtocol: {
		four(func(p *packet) { p.protocol = 1 }), four(func(p *packet) { p.protocol = 132 }), four(func(p *packet) { p.kind = 0x8100 }),
		six(func(p *packet) { p.protocol = 0 }), six(func(p *packet) { p.protocol = 58 }),
	},
}

func TestOnlyAnHonestGuestsFramesReachNetstack(t *testing.T) {
	require.Len(t, samples, int(faults))
	for want, frames := range samples {
		for i, frame := range frames {
			assert.Equal(t, want, screen(frame), "%s, sample %d", reasons[want], i)
		}
	}
	for _, honest := range samples[none] {
		for size := range honest {
			assert.Equal(t, malformed, screen(honest[:size]), "cut to %d", size)
		}
	}
}

// Whatever the frame, netstack survives it, and nothing is offered for relaying that is not from the guest's address.
func FuzzFrame(f *testing.F) {
	for _, frames := range samples {
		for _, frame := range frames {
			f.Add(frame)
		}
	}
	n, err := New(struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(nil), io.Discard}, nil)
	require.NoError(f, err)
	var senders []tcpip.Address
	for _, protocol := range []tcpip.TransportProtocolNumber{header.TCPProtocolNumber, header.UDPProtocolNumber} {
		n.Stack.SetTransportProtocolHandler(protocol, func(id stack.TransportEndpointID, _ *stack.PacketBuffer) bool {
			senders = append(senders, id.RemoteAddress)
			return false
		})
	}
	n.deliver(samples[none][0])
	require.Equal(f, []tcpip.Address{Guest}, senders)
	f.Fuzz(func(t *testing.T, frame []byte) {
		senders = nil
		if heading := header.IPv4(frame[min(len(frame), header.EthernetMinimumSize):]); heading.IsValid(len(heading)) {
			heading.SetChecksum(0) // The fuzzer would not guess it.
			heading.SetChecksum(^heading.CalculateChecksum())
		}
		n.deliver(frame)
		require.Subset(t, []tcpip.Address{Guest, guest6}, senders)
	})
}
