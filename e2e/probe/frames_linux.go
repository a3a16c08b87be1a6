package main

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/guestnet"
	"quoll/internal/testbed/frames"
)

const sourcePort = 4000

// forge ADDR:PORT sends that UDP server one frame of each kind that netd discards, and then an honest
// one made in the same way. Each datagram says which it is.
func forge(args []string) error {
	to := netip.MustParseAddrPort(args[0])
	nic, err := frames.GuestNIC()
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
	if err != nil {
		return err
	}
	// Or the kernel would answer the echo with ICMP.
	listener, err := net.ListenUDP("udp", &net.UDPAddr{Port: sourcePort})
	if err != nil {
		return err
	}
	guest := netip.MustParseAddr(guestnet.GuestAddress)
	datagram := func(from netip.Addr, port uint16, text string) frames.Datagram {
		return frames.Datagram{
			From: netip.AddrPortFrom(from, sourcePort),
			To:   netip.AddrPortFrom(to.Addr(), port),
			Text: text,
		}
	}
	experimental := frames.Ethernet(guestnet.GuestMAC, datagram(guest, to.Port(), "unknown protocol").Packet())
	experimental[12], experimental[13] = 0x88, 0xb5
	for _, frame := range [][]byte{
		frames.Ethernet("02:00:00:00:00:99", datagram(guest, to.Port(), "forged MAC").Packet()),
		frames.Ethernet(guestnet.GuestMAC,
			datagram(netip.MustParseAddr("203.0.113.99"), to.Port(), "forged address").Packet()),
		frames.Ethernet(guestnet.GuestMAC, datagram(guest, to.Port(), "fragment").Fragments(1)[0]),
		frames.Ethernet(guestnet.GuestMAC, datagram(guest, 68, "DHCP offer").Packet()),
		frames.Ethernet(guestnet.GuestMAC, frames.RouterAdvertisement(netip.MustParseAddr(guestnet.GuestAddress6))),
		experimental,
		frames.Ethernet(guestnet.GuestMAC, datagram(guest, to.Port(), "honest").Packet()),
	} {
		if err := unix.Sendto(socket, frame, 0, &unix.SockaddrLinklayer{Ifindex: nic.Index}); err != nil {
			return err
		}
	}
	_ = listener.SetDeadline(time.Now().Add(timeout))
	_, err = listener.Read(make([]byte, guestnet.MTU))
	return err
}

// forceReadBuffer keeps the guest's own kernel from dropping a burst.
func forceReadBuffer(conn net.Conn, size int) (err error) {
	raw, _ := conn.(syscall.Conn).SyscallConn() // It is open.
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, size)
	})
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
