package nic

import (
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// A fault is why a frame is discarded.
type fault int

const (
	none fault = iota
	malformed
	forgedSource
	fragment
	routerAdvertisement
	dhcp
	notUnicast
	unknownProtocol
	faults // how many there are
)

// reasons are the faults as the journal has them.
var reasons = [faults]string{
	malformed: "malformed", forgedSource: "forged source", fragment: "fragment", routerAdvertisement: "router advertisement",
	dhcp: "DHCP", notUnicast: "broadcast or multicast", unknownProtocol: "unknown protocol",
}

// screen keeps from netstack all that an honest guest has no need to send.
func screen(frame []byte) fault {
	if len(frame) < header.EthernetMinimumSize {
		return malformed
	}
	if header.Ethernet(frame).SourceAddress() != guestMAC {
		return forgedSource
	}
	switch payload := frame[header.EthernetMinimumSize:]; header.Ethernet(frame).Type() {
	case header.ARPProtocolNumber:
		return screenARP(payload)
	case header.IPv4ProtocolNumber:
		return screenIPv4(payload)
	case header.IPv6ProtocolNumber:
		return screenIPv6(payload)
	}
	return unknownProtocol
}

func screenARP(request header.ARP) fault {
	switch {
	case !request.IsValid():
		return malformed
	case tcpip.AddrFrom4Slice(request.ProtocolAddressSender()) != Guest || tcpip.LinkAddress(request.HardwareAddressSender()) != guestMAC:
		return forgedSource
	case request.Op() != header.ARPRequest || tcpip.AddrFrom4Slice(request.ProtocolAddressTarget()) != Gateway:
		return unknownProtocol
	}
	return none
}

func screenIPv4(ip header.IPv4) fault {
	if !ip.IsValid(len(ip)) || ip.HeaderLength() != header.IPv4MinimumSize {
		return malformed
	}
	to, protocol := ip.DestinationAddress(), ip.TransportProtocol()
	switch {
	case ip.More() || ip.FragmentOffset() != 0:
		return fragment
	case isDHCP(protocol, ip.Payload(), 67, 68):
		return dhcp
	case ip.SourceAddress() != Guest:
		return forgedSource
	case to == header.IPv4Broadcast || header.IsV4MulticastAddress(to):
		return notUnicast
	case !carried(protocol) && (protocol != header.ICMPv4ProtocolNumber || to != Gateway):
		return unknownProtocol
	}
	return none
}

// screenIPv6 admits no extension header, and no ICMP.
func screenIPv6(ip header.IPv6) fault {
	if !ip.IsValid(len(ip)) {
		return malformed
	}
	to, protocol, payload := ip.DestinationAddress(), tcpip.TransportProtocolNumber(ip.NextHeader()), ip.Payload()
	switch {
	case protocol == header.IPv6FragmentHeader:
		return fragment
	case protocol == header.ICMPv6ProtocolNumber && len(payload) > 0 && header.ICMPv6Type(payload[0]) == header.ICMPv6RouterAdvert:
		return routerAdvertisement
	case isDHCP(protocol, payload, 546, 547):
		return dhcp
	case ip.SourceAddress() != guest6:
		return forgedSource
	case header.IsV6MulticastAddress(to):
		return notUnicast
	case header.IsV4MappedAddress(to):
		return malformed
	case !carried(protocol):
		return unknownProtocol
	}
	return none
}

func carried(protocol tcpip.TransportProtocolNumber) bool {
	return protocol == header.TCPProtocolNumber || protocol == header.UDPProtocolNumber
}

func isDHCP(protocol tcpip.TransportProtocolNumber, datagram header.UDP, one, other uint16) bool {
	return protocol == header.UDPProtocolNumber && len(datagram) >= header.UDPMinimumSize &&
		(datagram.DestinationPort() == one || datagram.DestinationPort() == other)
}
