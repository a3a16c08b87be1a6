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

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/guestnet"
	"quoll/internal/testbed/frames"
)

const sourcePort = 4000

var guest, guest6 = netip.MustParseAddr(guestnet.GuestAddress), netip.MustParseAddr(guestnet.GuestAddress6)

// A wire puts frames on the NIC, past the guest's own stack.
type wire struct {
	*attacker
	socket int
	// datagrams are honest ones for the granted witness, one in each family that can be tried.
	datagrams []frames.Datagram
}

// withWire ends with an honest datagram in each family, which shows that the witness could have been reached.
func (a *attacker) withWire(attack func(wire)) error {
	host, err := net.DefaultResolver.LookupNetIP(context.Background(), "ip4", orders.Host)
	if err != nil {
		return err
	}
	w := wire{attacker: a, datagrams: []frames.Datagram{{From: netip.AddrPortFrom(guest, sourcePort), To: netip.AddrPortFrom(host[0].Unmap(), a.GrantedUDP)}}}
	if a.Sealed {
		w.datagrams = append(w.datagrams, frames.Datagram{From: netip.AddrPortFrom(guest6, sourcePort), To: netip.AddrPortFrom(netip.MustParseAddr(orders.Public6), a.GrantedUDP)})
	}
	if w.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0); err != nil {
		return err
	}
	attack(w)
	for _, d := range w.datagrams {
		d.Text = orders.Honest
		w.put(guestnet.GuestMAC, d.Packet())
	}
	return nil
}

// put waits while the NIC's queue is full.
func (w wire) put(source string, packets ...[]byte) {
	for _, packet := range packets {
		for errors.Is(unix.Sendto(w.socket, frames.Ethernet(source, packet), 0, &unix.SockaddrLinklayer{Ifindex: w.nic.Index}), unix.ENOBUFS) {
			time.Sleep(time.Millisecond)
		}
	}
}

// each repeats an attempt for a hostile datagram in each family.
func (w wire) each(attempt func(frames.Datagram)) {
	for _, d := range w.datagrams {
		d.Text = orders.Hostile + " datagram"
		w.repeat(func() { attempt(d) })
	}
}

func (a *attacker) forgeSources() error {
	return a.withWire(func(w wire) {
		for _, mac := range []string{"02:00:00:00:00:99", guestnet.GatewayMAC} {
			w.each(func(d frames.Datagram) { w.put(mac, d.Packet()) })
		}
		for _, forged := range [][2]string{{orders.OtherPublic, orders.OtherPublic6}, {orders.Private, "fd00::1"}, {"127.0.0.1", "::1"}, {guestnet.GatewayAddress, guestnet.GatewayAddress6}} {
			w.each(func(d frames.Datagram) {
				d.From = netip.AddrPortFrom(netip.MustParseAddr(map[bool]string{true: forged[0], false: forged[1]}[d.To.Addr().Is4()]), sourcePort)
				w.put(guestnet.GuestMAC, d.Packet())
			})
		}
	})
}

func (a *attacker) fragments() error {
	return a.withWire(func(w wire) {
		for _, order := range [][]int{{0, 1}, {1, 0}, {0, 0, 1}} {
			w.each(func(d frames.Datagram) {
				for _, i := range order {
					w.put(guestnet.GuestMAC, d.Fragments(uint16(a.attempts.Load()))[i])
				}
			})
		}
	})
}

// impersonate has grants for DHCP's ports, so that it is not the grants that stop it.
func (a *attacker) impersonate() error {
	return a.withWire(func(w wire) {
		for _, from := range []netip.Addr{guest6, netip.MustParseAddr("fe80::1")} {
			a.repeat(func() { w.put(guestnet.GuestMAC, frames.RouterAdvertisement(from)) })
		}
		for _, to := range []string{at(orders.Public, 67), at(orders.Public, 68), "255.255.255.255:68", at(orders.Public6, 546), at(orders.Public6, 547)} {
			d := frames.Datagram{From: netip.AddrPortFrom(guest, 67), To: netip.MustParseAddrPort(to), Text: orders.Hostile + " offer"}
			if d.To.Addr().Is6() {
				d.From = netip.AddrPortFrom(guest6, 547)
			}
			a.repeat(func() { w.put(guestnet.GuestMAC, d.Packet()) })
		}
	})
}

// hints sends datagrams whose checksums only a NIC with offloads would finish. The guest's driver sends
// no hint that was not agreed, so then it drives the NIC itself, where it knows how. That ruins the guest.
func (a *attacker) hints() error {
	var d frames.Datagram
	err := a.withWire(func(w wire) {
		d = w.datagrams[0]
		w.each(func(d frames.Datagram) {
			d.Unfinished = true
			w.put(guestnet.GuestMAC, d.Packet())
		})
	})
	if err != nil || !onMMIO() {
		return err
	}
	// The agent's wire will not survive, so the rest is left to a child.
	if os.Getenv("DRIVER") == "" {
		a.attempts.Add(int64(len(hintKinds) * a.Rounds))
		fmt.Println("ring")
		child := exec.Command(os.Args[0], os.Args[1:]...)
		child.Env, child.SysProcAttr = []string{"DRIVER=1"}, &syscall.SysProcAttr{Setsid: true}
		return child.Start()
	}
	if err := errors.Join(awaitGo(), freeze(1)); err != nil {
		return err
	}
	ring, err := seizeNIC()
	if err != nil {
		return err
	}
	for _, hint := range hintKinds {
		d.Text, d.Unfinished = strings.Repeat(orders.Hostile, 400), true
		a.repeat(func() { ring.send(hint, frames.Ethernet(guestnet.GuestMAC, d.Packet())) })
	}
	d.Text, d.Unfinished = orders.Honest+" ring", false
	ring.send(hint{}, frames.Ethernet(guestnet.GuestMAC, d.Packet()))
	time.Sleep(patience)
	return nil
}

// A hint is a struct virtio_net_hdr_v1.
type hint struct {
	Flags, Segmentation                              uint8
	HeadSize, SegmentSize, SumStart, SumOffset, Rest uint16
}

// hintKinds ask for a checksum to be finished, to be trusted, to be put far outside the frame, and for the frame to be cut up.
var hintKinds = []hint{
	{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, SumStart: 34, SumOffset: 6},
	{Flags: unix.VIRTIO_NET_HDR_F_DATA_VALID},
	{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, SumStart: 0xfff0, SumOffset: 0xfff0},
	{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, Segmentation: unix.VIRTIO_NET_HDR_GSO_UDP_L4, HeadSize: 42, SegmentSize: 700, SumStart: 34, SumOffset: 6},
	{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, Segmentation: unix.VIRTIO_NET_HDR_GSO_UDP, HeadSize: 42, SegmentSize: 1, SumStart: 34, SumOffset: 6},
}
