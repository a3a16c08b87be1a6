// Package frames makes the Ethernet frames that a hostile guest sends. It only builds bytes, and parses nothing.
package frames

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"quoll/internal/guestnet"
)

// Ethernet wraps a packet in a frame for netd. The source must be a valid MAC address.
func Ethernet(source string, packet []byte) []byte {
	from, _ := net.ParseMAC(source)
	to, _ := net.ParseMAC(guestnet.GatewayMAC)
	kind := header.IPv4ProtocolNumber
	if header.IPVersion(packet) == header.IPv6Version {
		kind = header.IPv6ProtocolNumber
	}
	return slices.Concat(to, from, binary.BigEndian.AppendUint16(nil, uint16(kind)), packet)
}

func address(addr netip.Addr) tcpip.Address { return tcpip.AddrFromSlice(addr.AsSlice()) }

// IP makes a packet of the addresses' family.
func IP(from, to netip.Addr, protocol tcpip.TransportProtocolNumber, payload []byte) []byte {
	if to.Is6() {
		ip := header.IPv6(append(make([]byte, header.IPv6MinimumSize), payload...))
		ip.Encode(&header.IPv6Fields{
			PayloadLength:     uint16(len(payload)),
			TransportProtocol: protocol,
			HopLimit:          255,
			SrcAddr:           address(from),
			DstAddr:           address(to),
		})
		return ip
	}
	ip := header.IPv4(append(make([]byte, header.IPv4MinimumSize), payload...))
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)),
		TTL:         64,
		Protocol:    uint8(protocol),
		SrcAddr:     address(from),
		DstAddr:     address(to),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	return ip
}

// Datagram describes a UDP datagram. Its two addresses are of one family.
type Datagram struct {
	From, To netip.AddrPort
	Text     string
	// Unfinished leaves the checksum as a driver does for a NIC that is to finish it.
	Unfinished bool
}

func (d Datagram) udp() []byte {
	udp := header.UDP(append(make([]byte, header.UDPMinimumSize), d.Text...))
	udp.Encode(&header.UDPFields{SrcPort: d.From.Port(), DstPort: d.To.Port(), Length: uint16(len(udp))})
	from, to := address(d.From.Addr()), address(d.To.Addr())
	sum := header.PseudoHeaderChecksum(header.UDPProtocolNumber, from, to, uint16(len(udp)))
	if !d.Unfinished {
		sum = ^checksum.Checksum(udp, sum)
	}
	udp.SetChecksum(sum)
	return udp
}

// Packet returns the datagram as one IP packet.
func (d Datagram) Packet() []byte {
	return IP(d.From.Addr(), d.To.Addr(), header.UDPProtocolNumber, d.udp())
}

// Fragments returns the datagram as two IP fragments: its header, and then its text.
func (d Datagram) Fragments(id uint16) (packets [][]byte) {
	const cut = header.UDPMinimumSize
	for i, part := range [][]byte{d.udp()[:cut], d.udp()[cut:]} {
		offset, more := uint16(i*cut), uint16(1-i)
		if d.To.Addr().Is6() {
			extension := binary.BigEndian.AppendUint16([]byte{byte(header.UDPProtocolNumber), 0}, offset|more)
			extension = binary.BigEndian.AppendUint32(extension, uint32(id))
			payload := slices.Concat(extension, part)
			packets = append(packets, IP(d.From.Addr(), d.To.Addr(), header.IPv6FragmentHeader, payload))
			continue
		}
		ip := header.IPv4(IP(d.From.Addr(), d.To.Addr(), header.UDPProtocolNumber, part))
		ip.SetID(id)
		ip.SetFlagsFragmentOffset(uint8(more)*header.IPv4FlagMoreFragments, offset)
		ip.SetChecksum(0)
		ip.SetChecksum(^ip.CalculateChecksum())
		packets = append(packets, ip)
	}
	return packets
}

// RouterAdvertisement offers the sender as a default router.
func RouterAdvertisement(from netip.Addr) []byte {
	to := netip.IPv6LinkLocalAllNodes()
	message := header.ICMPv6([]byte{byte(header.ICMPv6RouterAdvert), 0, 0, 0, 64, 0, 0xff, 0xff, 15: 0})
	params := header.ICMPv6ChecksumParams{Header: message, Src: address(from), Dst: address(to)}
	message.SetChecksum(header.ICMPv6Checksum(params))
	return IP(from, to, header.ICMPv6ProtocolNumber, message)
}

// GuestNIC finds the guest's NIC. It fails anywhere but in a guest, which keeps a program that sends such frames from
// running on a host.
func GuestNIC() (net.Interface, error) {
	nics, err := net.Interfaces()
	if err != nil {
		return net.Interface{}, err
	}
	for _, nic := range nics {
		if nic.HardwareAddr.String() == guestnet.GuestMAC {
			return nic, nil
		}
	}
	return net.Interface{}, errors.New("no NIC has a guest's MAC address")
}
