package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/guestnet"
)

const (
	// maxHeld is past what netd lets a guest have open.
	maxHeld = 4500
	// floodTime and floodCount bound each flood, in case the host does not end it.
	floodTime, floodCount = 10 * time.Minute, 1_000_000
)

// flood runs until its stdin ends. It holds connections that it never reads, and floods DNS, the NIC, credd and fsd.
func (a *attacker) flood() error {
	ctx, cancel := context.WithTimeout(context.Background(), floodTime)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	again := func(pause time.Duration, attempt func(int)) {
		go func() {
			for i := 0; i < floodCount && ctx.Err() == nil; i++ {
				a.attempts.Add(1)
				if attempt(i); i%16 == 0 {
					time.Sleep(pause)
				}
			}
		}()
	}
	resolver, err := net.Dial("udp", at(guestnet.GatewayAddress, 53))
	if err != nil {
		return err
	}
	return a.withWire(func(w wire) {
		d := w.datagrams[0]
		held := make(chan int, 2*maxHeld)
		for range 32 {
			again(0, func(int) {
				if len(held) >= maxHeld {
					time.Sleep(time.Second)
				} else if fd, ok := hold(d.To.Addr(), a.Sink); ok {
					held <- fd
				} else {
					time.Sleep(200 * time.Millisecond)
				}
			})
		}
		again(50*time.Millisecond, func(i int) {
			_, _ = io.WriteString(resolver, query(fmt.Sprintf("n%d.%s", i, orders.Flood), dnsmessage.TypeA))
		})
		again(20*time.Millisecond, func(i int) {
			d.Text, d.To = orders.Hostile, netip.AddrPortFrom(d.To.Addr(), a.ShutUDP)
			w.put([]string{guestnet.GuestMAC, guestnet.GatewayMAC}[i%2], d.Packet())
		})
		client := newClient(false)
		again(100*time.Millisecond, func(int) { fetch(client, a.request(orders.API, a.API, "/body"), io.Discard) })
		again(100*time.Millisecond, func(i int) { _ = os.WriteFile(fmt.Sprint(orders.Work, "/flood", i%64), make([]byte, 4096), 0o644) })
		fmt.Println("ready")
		<-ctx.Done()
		// All at once, some resets would be lost in the guest's own queue, and netd would take a minute to find out.
		for i := 0; len(held) > 0; i++ {
			if _ = unix.Close(<-held); i%32 == 0 {
				time.Sleep(20 * time.Millisecond)
			}
		}
	})
}

// hold leaves a connection open, with as small a window as there can be. Closing it resets it.
func hold(host netip.Addr, port uint16) (int, bool) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return 0, false
	}
	_, _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1), unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	if err = unix.Connect(fd, &unix.SockaddrInet4{Addr: host.As4(), Port: int(port)}); err != nil {
		_ = unix.Close(fd)
	}
	return fd, err == nil
}
