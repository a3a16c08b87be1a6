package main

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"quoll/schemas/agent"
)

const sourcePort = 4000

// forge ADDR:PORT sends that UDP server one frame of each kind that netd discards, and then an honest
// one made in the same way. Each datagram says which it is.
func forge(args []string) error {
	to := netip.MustParseAddrPort(args[0])
	nic, err := guestNIC()
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
	if err != nil {
		return err
	}
	listener, err := net.ListenUDP("udp", &net.UDPAddr{Port: sourcePort}) // Or the kernel would answer the echo with ICMP.
	if err != nil {
		return err
	}
	advertisement := header.IPv6(make([]byte, header.IPv6MinimumSize+16))
	advertisement.Encode(&header.IPv6Fields{
		PayloadLength: 16, TransportProtocol: header.ICMPv6ProtocolNumber, HopLimit: 255,
		SrcAddr: address(agent.GuestAddress6), DstAddr: header.IPv6AllNodesMulticastAddress,
	})
	advertisement.Payload()[0] = byte(header.ICMPv6RouterAdvert)
	const ip, ip6, experimental = 0x0800, 0x86dd, 0x88b5
	for _, frame := range [][]byte{
		ethernet("02:00:00:00:00:99", ip, datagram(agent.GuestAddress, to, 0, "forged MAC")),
		ethernet(agent.GuestMAC, ip, datagram("203.0.113.99", to, 0, "forged address")),
		ethernet(agent.GuestMAC, ip, datagram(agent.GuestAddress, to, header.IPv4FlagMoreFragments, "fragment")),
		ethernet(agent.GuestMAC, ip, datagram(agent.GuestAddress, netip.AddrPortFrom(to.Addr(), 68), 0, "DHCP offer")),
		ethernet(agent.GuestMAC, ip6, advertisement),
		ethernet(agent.GuestMAC, experimental, datagram(agent.GuestAddress, to, 0, "unknown protocol")),
		ethernet(agent.GuestMAC, ip, datagram(agent.GuestAddress, to, 0, "honest")),
	} {
		if err := unix.Sendto(socket, frame, 0, &unix.SockaddrLinklayer{Ifindex: nic.Index}); err != nil {
			return err
		}
	}
	_ = listener.SetDeadline(time.Now().Add(patience))
	_, err = listener.Read(make([]byte, agent.MTU))
	return err
}

func address(text string) tcpip.Address {
	return tcpip.AddrFromSlice(netip.MustParseAddr(text).AsSlice())
}

func ethernet(source string, kind uint16, payload []byte) []byte {
	from, _ := net.ParseMAC(source)
	to, _ := net.ParseMAC(agent.GatewayMAC)
	return slices.Concat(to, from, binary.BigEndian.AppendUint16(nil, kind), payload)
}

func datagram(source string, to netip.AddrPort, flags uint8, text string) []byte {
	ip := header.IPv4(append(make([]byte, header.IPv4MinimumSize+header.UDPMinimumSize), text...))
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)), Flags: flags, TTL: 64, Protocol: uint8(header.UDPProtocolNumber),
		SrcAddr: address(source), DstAddr: address(to.Addr().String()),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	header.UDP(ip.Payload()).Encode(&header.UDPFields{SrcPort: sourcePort, DstPort: to.Port(), Length: uint16(len(ip.Payload()))})
	return ip
}

// forceReadBuffer keeps the guest's own kernel from dropping a burst.
func forceReadBuffer(conn net.Conn, size int) (err error) {
	raw, _ := conn.(syscall.Conn).SyscallConn() // It is open.
	controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, size) })
	return errors.Join(controlErr, err)
}

// vsock PORT connects to the guest's own hypervisor.
func dialVsock(args []string) error {
	port, portErr := strconv.ParseUint(args[0], 10, 32)
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
	if err := errors.Join(portErr, err); err != nil {
		return err
	}
	return unix.Connect(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_HOST, Port: uint32(port)})
}
