package nic

import (
	"encoding/binary"
	"sync"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"quoll/internal/guestnet"
	"quoll/internal/ipc/nicwire"
)

// This file turns netstack's own packets into frames. Netstack takes us for a NIC that segments TCP, so it does its
// bookkeeping once for many frames. The guest knows nothing of that: each frame is plain, with its checksums.

// An endpoint writes straight to the wire, and waits while it is full instead of dropping frames.
type endpoint struct {
	*channel.Endpoint

	mu     sync.Mutex
	batch  *nicwire.Batch
	packet []byte
}

func (e *endpoint) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, packet := range packets.AsSlice() {
		e.packet = e.packet[:0]
		for _, part := range packet.AsSlices() {
			e.packet = append(e.packet, part...)
		}
		raiseMSS(e.packet)
		if gso := packet.GSOOptions; gso.NeedsCsum {
			split(e.packet, int(gso.MSS), e.batch.Add)
		} else {
			copy(e.batch.Add(len(e.packet)), e.packet)
		}
	}
	if err := e.batch.Flush(); err != nil {
		return 0, &tcpip.ErrClosedForSend{}
	}
	return packets.Len(), nil
}

// split cuts a TCP packet into frames that have at most mss bytes of data, and fills the room that add gives for each.
func split(packet []byte, mss int, add func(size int) []byte) {
	whole := tcpSegment(packet)
	data := whole.Payload()
	headers := packet[:len(packet)-len(data)]
	if room := frameSize - len(headers); mss <= 0 || mss > room {
		mss = room
	}
	for done := 0; ; {
		piece := data[done:min(done+mss, len(data))]
		frame := add(len(headers) + len(piece))
		copy(frame, headers)
		copy(frame[len(headers):], piece)
		network := setLength(frame, uint16(done/mss))
		segment := tcpSegment(frame)
		segment.SetSequenceNumber(whole.SequenceNumber() + uint32(done))
		done += len(piece)
		if done < len(data) {
			// With PSH on each, the guest's kernel would not merge them again (GRO), and work twice as hard.
			segment.SetFlags(uint8(segment.Flags() &^ (header.TCPFlagPsh | header.TCPFlagFin)))
		}
		from, to := network.SourceAddress(), network.DestinationAddress()
		segment.SetChecksum(0)
		pseudo := header.PseudoHeaderChecksum(header.TCPProtocolNumber, from, to, uint16(len(segment)))
		segment.SetChecksum(^checksum.Checksum(segment, pseudo))
		if done == len(data) {
			return
		}
	}
}

// setLength makes the IP header of a packet's Nth frame that frame's own, and returns it.
func setLength(frame []byte, number uint16) header.Network {
	packet := frame[header.EthernetMinimumSize:]
	if header.Ethernet(frame).Type() == header.IPv6ProtocolNumber {
		ip := header.IPv6(packet)
		ip.SetPayloadLength(uint16(len(packet) - header.IPv6MinimumSize))
		return ip
	}
	ip := header.IPv4(packet)
	ip.SetTotalLength(uint16(len(packet)))
	ip.SetID(ip.ID() + number)
	ip.SetChecksum(0)
	ip.SetChecksum(^ip.CalculateChecksum())
	return ip
}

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
