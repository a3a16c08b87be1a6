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

func ipv4Frame(change func(*packet)) []byte {
	p := packet{
		mac:      guestMAC,
		kind:     header.IPv4ProtocolNumber,
		from:     Guest,
		to:       ip("203.0.113.1"),
		protocol: 17,
		payload:  datagramTo(9),
	}
	change(&p)
	ipHeader := header.IPv4(make([]byte, header.IPv4MinimumSize))
	ipHeader.Encode(&header.IPv4Fields{
		TotalLength:    uint16(len(ipHeader) + len(p.payload)),
		TTL:            64,
		Protocol:       p.protocol,
		Flags:          p.flags,
		FragmentOffset: p.offset,
		SrcAddr:        p.from,
		DstAddr:        p.to,
	})
	ipHeader.SetChecksum(^ipHeader.CalculateChecksum())
	return p.frame(ipHeader)
}

func ipv6Frame(change func(*packet)) []byte {
	p := packet{
		mac:      guestMAC,
		kind:     header.IPv6ProtocolNumber,
		from:     guest6,
		to:       ip("2001:db8::1"),
		protocol: 17,
		payload:  datagramTo(9),
	}
	change(&p)
	ipHeader := header.IPv6(make([]byte, header.IPv6MinimumSize))
	ipHeader.Encode(&header.IPv6Fields{
		PayloadLength:     uint16(len(p.payload)),
		TransportProtocol: tcpip.TransportProtocolNumber(p.protocol),
		HopLimit:          64,
		SrcAddr:           p.from,
		DstAddr:           p.to,
	})
	return p.frame(ipHeader)
}

func (p packet) frame(ipHeader []byte) []byte {
	frame := header.Ethernet(make([]byte, header.EthernetMinimumSize))
	frame.Encode(&header.EthernetFields{SrcAddr: p.mac, DstAddr: gatewayMAC, Type: p.kind})
	return append(append(frame, ipHeader...), p.payload...)
}

var samples = map[dropReason][][]byte{
	accepted: {
		ipv4Frame(func(*packet) {}),
		ipv6Frame(func(*packet) {}),
		ipv4Frame(func(p *packet) { p.protocol, p.to = 1, Gateway }),
	},
	malformed: {
		nil,
		ipv4Frame(func(p *packet) { p.kind = header.ARPProtocolNumber }),
		ipv4Frame(func(p *packet) { p.kind = header.IPv6ProtocolNumber }),
		ipv6Frame(func(p *packet) { p.to = ip("::ffff:127.0.0.1") }),
	},
	forgedSource: {
		ipv4Frame(func(p *packet) { p.mac = gatewayMAC }),
		ipv4Frame(func(p *packet) { p.from = Gateway }),
		ipv6Frame(func(p *packet) { p.from = ip("fe80::1") }),
	},
	fragment: {
		ipv4Frame(func(p *packet) { p.flags = header.IPv4FlagMoreFragments }),
		ipv4Frame(func(p *packet) { p.offset = 8 }),
		ipv6Frame(func(p *packet) { p.protocol = 44 }),
	},
	routerAdvertisement: {ipv6Frame(func(p *packet) {
		p.from, p.to, p.protocol, p.payload = ip("fe80::1"), ip("ff02::1"), 58, []byte{134, 0, 0, 0}
	})},
	dhcp: {
		ipv4Frame(func(p *packet) { p.payload = datagramTo(68) }),
		ipv6Frame(func(p *packet) { p.payload = datagramTo(546) }),
	},
	notUnicast: {
		ipv4Frame(func(p *packet) { p.to = ip("255.255.255.255") }),
		ipv4Frame(func(p *packet) { p.to = ip("224.0.0.1") }),
		ipv6Frame(func(p *packet) { p.to = ip("ff02::1") }),
	},
	unknownProtocol: {
		ipv4Frame(func(p *packet) { p.protocol = 1 }),
		ipv4Frame(func(p *packet) { p.protocol = 132 }),
		ipv4Frame(func(p *packet) { p.kind = 0x8100 }),
		ipv6Frame(func(p *packet) { p.protocol = 0 }), ipv6Frame(func(p *packet) { p.protocol = 58 }),
	},
}

func TestOnlyAnHonestGuestsFramesReachNetstack(t *testing.T) {
	require.Len(t, samples, int(dropReasonCount))
	for want, frames := range samples {
		for i, frame := range frames {
			assert.Equal(t, want, filter(frame), "%s, sample %d", dropReasonText[want], i)
		}
	}
	for _, honest := range samples[accepted] {
		for size := range honest {
			assert.Equal(t, malformed, filter(honest[:size]), "cut to %d", size)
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
		noteSender := func(id stack.TransportEndpointID, _ *stack.PacketBuffer) bool {
			senders = append(senders, id.RemoteAddress)
			return false
		}
		n.Stack.SetTransportProtocolHandler(protocol, noteSender)
	}
	n.deliver(samples[accepted][0])
	require.Equal(f, []tcpip.Address{Guest}, senders)
	f.Fuzz(func(t *testing.T, frame []byte) {
		senders = nil
		ipHeader := header.IPv4(frame[min(len(frame), header.EthernetMinimumSize):])
		if ipHeader.IsValid(len(ipHeader)) {
			ipHeader.SetChecksum(0) // The fuzzer would not guess it.
			ipHeader.SetChecksum(^ipHeader.CalculateChecksum())
		}
		n.deliver(frame)
		require.Subset(t, []tcpip.Address{Guest, guest6}, senders)
	})
}
