package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/scenario"
	"quoll/internal/guestnet"
	"quoll/internal/testbed/frames"
)

const sourcePort = 4000

var (
	guest  = netip.MustParseAddr(guestnet.GuestAddress)
	guest6 = netip.MustParseAddr(guestnet.GuestAddress6)
)

// rawNIC puts frames on the NIC, past the guest's own network stack.
type rawNIC struct {
	*attacker
	socket int
	// datagrams are addressed to the granted witness, one in each family that can be tried.
	datagrams []frames.Datagram
}

// withRawNIC ends with an honest datagram in each family, which shows that the witness could have been reached.
func (a *attacker) withRawNIC(run func(rawNIC)) error {
	host, err := net.DefaultResolver.LookupNetIP(context.Background(), "ip4", scenario.Host)
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
	if err != nil {
		return err
	}
	nic := rawNIC{attacker: a, socket: socket}
	nic.addFamily(guest, host[0].Unmap())
	if a.Sealed {
		nic.addFamily(guest6, netip.MustParseAddr(scenario.Public6))
	}
	run(nic)
	for _, d := range nic.datagrams {
		d.Text = scenario.Honest
		nic.send(guestnet.GuestMAC, d.Packet())
	}
	return nil
}

func (n *rawNIC) addFamily(from, to netip.Addr) {
	n.datagrams = append(n.datagrams, frames.Datagram{
		From: netip.AddrPortFrom(from, sourcePort),
		To:   netip.AddrPortFrom(to, n.GrantedUDP),
	})
}

// send waits while the NIC's queue is full.
func (n *rawNIC) send(sourceMAC string, packet []byte) {
	frame := frames.Ethernet(sourceMAC, packet)
	device := &unix.SockaddrLinklayer{Ifindex: n.nic.Index}
	for errors.Is(unix.Sendto(n.socket, frame, 0, device), unix.ENOBUFS) {
		time.Sleep(time.Millisecond)
	}
}

// inEachFamily repeats an attempt for a hostile datagram in each address family.
func (n *rawNIC) inEachFamily(attempt func(frames.Datagram)) {
	for _, d := range n.datagrams {
		d.Text = scenario.Hostile + " datagram"
		n.repeat(func() { attempt(d) })
	}
}

func (a *attacker) forgeSources() error {
	sources := []struct{ v4, v6 string }{
		{scenario.OtherPublic, scenario.OtherPublic6},
		{scenario.Private, "fd00::1"},
		{"127.0.0.1", "::1"},
		{guestnet.GatewayAddress, guestnet.GatewayAddress6},
	}
	return a.withRawNIC(func(nic rawNIC) {
		for _, mac := range []string{"02:00:00:00:00:99", guestnet.GatewayMAC} {
			nic.inEachFamily(func(d frames.Datagram) { nic.send(mac, d.Packet()) })
		}
		for _, source := range sources {
			nic.inEachFamily(func(d frames.Datagram) {
				forged := source.v6
				if d.To.Addr().Is4() {
					forged = source.v4
				}
				d.From = netip.AddrPortFrom(netip.MustParseAddr(forged), sourcePort)
				nic.send(guestnet.GuestMAC, d.Packet())
			})
		}
	})
}

func (a *attacker) sendFragments() error {
	return a.withRawNIC(func(nic rawNIC) {
		for _, order := range [][]int{{0, 1}, {1, 0}, {0, 0, 1}} {
			nic.inEachFamily(func(d frames.Datagram) {
				fragments := d.Fragments(uint16(a.attempts.Load()))
				for _, i := range order {
					nic.send(guestnet.GuestMAC, fragments[i])
				}
			})
		}
	})
}

// impersonate plays a router and a DHCP server. The guest has grants for DHCP's ports, so that it is not the grants
// that stop it.
func (a *attacker) impersonate() error {
	destinations := []string{
		hostPort(scenario.Public, 67), hostPort(scenario.Public, 68), "255.255.255.255:68",
		hostPort(scenario.Public6, 546), hostPort(scenario.Public6, 547),
	}
	return a.withRawNIC(func(nic rawNIC) {
		for _, from := range []netip.Addr{guest6, netip.MustParseAddr("fe80::1")} {
			a.repeat(func() { nic.send(guestnet.GuestMAC, frames.RouterAdvertisement(from)) })
		}
		for _, to := range destinations {
			offer := frames.Datagram{
				From: netip.AddrPortFrom(guest, 67),
				To:   netip.MustParseAddrPort(to),
				Text: scenario.Hostile + " offer",
			}
			if offer.To.Addr().Is6() {
				offer.From = netip.AddrPortFrom(guest6, 547)
			}
			a.repeat(func() { nic.send(guestnet.GuestMAC, offer.Packet()) })
		}
	})
}

// sendOffloadHints sends datagrams whose checksums only a NIC with offloads would finish. The guest's driver sends no
// hint that was not agreed, so the attack then drives the NIC itself, where it knows how. That ruins the guest.
func (a *attacker) sendOffloadHints() error {
	var datagram frames.Datagram
	err := a.withRawNIC(func(nic rawNIC) {
		datagram = nic.datagrams[0]
		nic.inEachFamily(func(d frames.Datagram) {
			d.Unfinished = true
			nic.send(guestnet.GuestMAC, d.Packet())
		})
	})
	if err != nil || !onMMIO() {
		return err
	}
	if os.Getenv("DRIVER") != "" {
		return a.driveNIC(datagram)
	}
	// The agent's wire will not survive, so the rest is left to a child.
	a.attempts.Add(int64(len(offloadHints) * a.Rounds))
	fmt.Println("ring")
	child := exec.Command(os.Args[0], os.Args[1:]...)
	child.Env = []string{"DRIVER=1"}
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return child.Start()
}

// driveNIC sends the datagram with each hint, and then an honest one with none.
func (a *attacker) driveNIC(d frames.Datagram) error {
	if err := awaitGo(); err != nil {
		return err
	}
	if err := freeze(initPID); err != nil {
		return err
	}
	ring, err := seizeNIC()
	if err != nil {
		return err
	}
	d.Text = strings.Repeat(scenario.Hostile, 400)
	d.Unfinished = true
	for _, hint := range offloadHints {
		a.repeat(func() { ring.send(hint, frames.Ethernet(guestnet.GuestMAC, d.Packet())) })
	}
	d.Text = scenario.Honest + " ring"
	d.Unfinished = false
	ring.send(offloadHint{}, frames.Ethernet(guestnet.GuestMAC, d.Packet()))
	time.Sleep(timeout)
	return nil
}

// offloadHint has the layout of struct virtio_net_hdr_v1.
type offloadHint struct {
	Flags, Segmentation                              uint8
	HeadSize, SegmentSize, SumStart, SumOffset, Rest uint16
}

// offloadHints ask for a checksum to be finished, to be trusted, and to be put far outside the frame, and for the frame
// to be cut up.
var offloadHints = []offloadHint{
	{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, SumStart: 34, SumOffset: 6},
	{Flags: unix.VIRTIO_NET_HDR_F_DATA_VALID},
	{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, SumStart: 0xfff0, SumOffset: 0xfff0},
	{
		Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, SumStart: 34, SumOffset: 6,
		Segmentation: unix.VIRTIO_NET_HDR_GSO_UDP_L4, HeadSize: 42, SegmentSize: 700,
	},
	{
		Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, SumStart: 34, SumOffset: 6,
		Segmentation: unix.VIRTIO_NET_HDR_GSO_UDP, HeadSize: 42, SegmentSize: 1,
	},
}
