package nic

import (
	"encoding/binary"

	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"quoll/internal/guestnet"
)

// raiseMSS raises the segment size that a SYN of ours announces. Netstack has one MTU for
// both directions, but a guest can send much larger frames than it can receive.
func raiseMSS(frame []byte) {
	segment := tcpSegment(frame)
	if segment == nil || !segment.Flags().Contains(header.TCPFlagSyn) {
		return
	}
	option := segment.Options() // Netstack puts that option first.
	if len(option) < header.TCPOptionMSSLength || option[0] != header.TCPOptionMSS {
		return
	}
	const raised = guestnet.SendMTU - header.IPv6MinimumSize - header.TCPMinimumSize
	value := option[2:]
	// The checksum is updated in place, as in RFC 1624.
	sum := checksum.Combine(^segment.Checksum(), ^binary.BigEndian.Uint16(value))
	segment.SetChecksum(^checksum.Combine(sum, raised))
	binary.BigEndian.PutUint16(value, raised)
}

// tcpSegment returns nil for any other frame. It takes only netstack's own frames, which are well formed.
func tcpSegment(frame []byte) header.TCP {
	packet := frame[header.EthernetMinimumSize:]
	switch header.Ethernet(frame).Type() {
	case header.IPv4ProtocolNumber:
		if ip := header.IPv4(packet); ip.TransportProtocol() == header.TCPProtocolNumber && ip.FragmentOffset() == 0 {
			return ip.Payload()
		}
	case header.IPv6ProtocolNumber:
		if ip := header.IPv6(packet); ip.NextHeader() == uint8(header.TCPProtocolNumber) {
			return ip.Payload()
		}
	}
	return nil
}
