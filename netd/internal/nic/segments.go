package nic

import (
	"encoding/binary"

	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"quoll/internal/guestnet"
)

// inviteLargeSegments raises the segment size that a SYN of ours announces. Netstack has one MTU for
// both directions, but a guest can send much larger frames than it can receive.
func inviteLargeSegments(frame []byte) {
	var segment header.TCP
	switch packet := frame[header.EthernetMinimumSize:]; header.Ethernet(frame).Type() {
	case header.IPv4ProtocolNumber:
		if ip := header.IPv4(packet); ip.TransportProtocol() == header.TCPProtocolNumber && ip.FragmentOffset() == 0 {
			segment = ip.Payload()
		}
	case header.IPv6ProtocolNumber:
		if ip := header.IPv6(packet); ip.NextHeader() == uint8(header.TCPProtocolNumber) {
			segment = ip.Payload()
		}
	}
	if segment == nil || !segment.Flags().Contains(header.TCPFlagSyn) {
		return
	}
	// Netstack puts that option first.
	if option := segment.Options(); len(option) >= header.TCPOptionMSSLength && option[0] == header.TCPOptionMSS {
		const size = guestnet.SendMTU - header.IPv6MinimumSize - header.TCPMinimumSize
		sum := checksum.Combine(checksum.Combine(^segment.Checksum(), ^binary.BigEndian.Uint16(option[2:])), size)
		binary.BigEndian.PutUint16(option[2:], size)
		segment.SetChecksum(^sum)
	}
}
