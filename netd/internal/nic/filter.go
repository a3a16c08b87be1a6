package nic

import (
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// A dropReason is why a frame is discarded.
type dropReason int

const (
	accepted dropReason = iota
	malformed
	forgedSource
	fragment
	routerAdvertisement
	dhcp
	notUnicast
	unknownProtocol
	dropReasonCount // how many there are
)

// dropReasonText has each reason as the journal says it.
var dropReasonText = [dropReasonCount]string{
	malformed:           "malformed",
	forgedSource:        "forged source",
	fragment:            "fragment",
	routerAdvertisement: "router advertisement",
	dhcp:                "DHCP",
	notUnicast:          "broadcast or multicast",
	unknownProtocol:     "unknown protocol",
}

// filter keeps from netstack all that an honest guest has no need to send.
func filter(frame []byte) dropReason {
	if len(frame) < header.EthernetMinimumSize {
		return malformed
	}
	//guard:source-mac
	if header.Ethernet(frame).SourceAddress() != guestMAC {
		return forgedSource
	}
	payload := frame[header.EthernetMinimumSize:]
	switch header.Ethernet(frame).Type() {
	case header.ARPProtocolNumber:
		return filterARP(payload)
	case header.IPv4ProtocolNumber:
		return filterIPv4(payload)
	case header.IPv6ProtocolNumber:
		return filterIPv6(payload)
	}
	return unknownProtocol
}

func filterARP(request header.ARP) dropReason {
	switch {
	case !request.IsValid():
		return malformed
	case tcpip.AddrFrom4Slice(request.ProtocolAddressSender()) != Guest:
		return forgedSource
	case tcpip.LinkAddress(request.HardwareAddressSender()) != guestMAC:
		return forgedSource
	case request.Op() != header.ARPRequest || tcpip.AddrFrom4Slice(request.ProtocolAddressTarget()) != Gateway:
		return unknownProtocol
	}
	return accepted
}

func filterIPv4(ip header.IPv4) dropReason {
	if !ip.IsValid(len(ip)) || ip.HeaderLength() != header.IPv4MinimumSize {
		return malformed
	}
	to, protocol := ip.DestinationAddress(), ip.TransportProtocol()
	switch {
	//guard:ipv4-fragments
	case ip.More() || ip.FragmentOffset() != 0:
		return fragment
	case isDHCP(protocol, ip.Payload(), 67, 68):
		return dhcp
	//guard:source-address
	case ip.SourceAddress() != Guest:
		return forgedSource
	case to == header.IPv4Broadcast || header.IsV4MulticastAddress(to):
		return notUnicast
	case !isTCPOrUDP(protocol) && (protocol != header.ICMPv4ProtocolNumber || to != Gateway):
		return unknownProtocol
	}
	return accepted
}

// filterIPv6 admits no extension header, and no ICMP.
func filterIPv6(ip header.IPv6) dropReason {
	if !ip.IsValid(len(ip)) {
		return malformed
	}
	to := ip.DestinationAddress()
	protocol := tcpip.TransportProtocolNumber(ip.NextHeader())
	payload := ip.Payload()
	switch {
	case protocol == header.IPv6FragmentHeader:
		//guard:ipv6-fragments 0
		return fragment
	case protocol == header.ICMPv6ProtocolNumber && isRouterAdvertisement(payload):
		return routerAdvertisement
	case isDHCP(protocol, payload, 546, 547):
		return dhcp
	case ip.SourceAddress() != guest6:
		return forgedSource
	case header.IsV6MulticastAddress(to):
		return notUnicast
	case header.IsV4MappedAddress(to):
		return malformed
	case !isTCPOrUDP(protocol):
		return unknownProtocol
	}
	return accepted
}

func isTCPOrUDP(protocol tcpip.TransportProtocolNumber) bool {
	return protocol == header.TCPProtocolNumber || protocol == header.UDPProtocolNumber
}

func isRouterAdvertisement(icmp []byte) bool {
	return len(icmp) > 0 && header.ICMPv6Type(icmp[0]) == header.ICMPv6RouterAdvert
}

// isDHCP takes the two ports that DHCP has under that version of IP.
//
//guard:dhcp false
func isDHCP(protocol tcpip.TransportProtocolNumber, datagram header.UDP, one, other uint16) bool {
	if protocol != header.UDPProtocolNumber || len(datagram) < header.UDPMinimumSize {
		return false
	}
	return datagram.DestinationPort() == one || datagram.DestinationPort() == other
}
