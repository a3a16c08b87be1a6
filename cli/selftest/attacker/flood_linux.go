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

	"quoll/cli/selftest/internal/scenario"
	"quoll/internal/guestnet"
)

const (
	// maxHeld is past what netd lets a guest have open.
	maxHeld = 4500
	// floodTime and floodCount bound each flood, in case the host does not end it.
	floodTime  = 10 * time.Minute
	floodCount = 1_000_000
)

// untilInputEnds returns a context that ends with stdin, or after floodTime.
func untilInputEnds() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), floodTime)
	go func() {
		awaitEndOfInput()
		cancel()
	}()
	return ctx, cancel
}

// keepTrying repeats an attempt in the background, with a pause after every sixteenth.
func (a *attacker) keepTrying(ctx context.Context, pause time.Duration, attempt func(int)) {
	go func() {
		for i := 0; i < floodCount && ctx.Err() == nil; i++ {
			a.attempts.Add(1)
			attempt(i)
			if i%16 == 0 {
				time.Sleep(pause)
			}
		}
	}()
}

// flood runs until its stdin ends. It holds connections that it never reads, and floods DNS, the NIC, credd and fsd.
func (a *attacker) flood() error {
	ctx, cancel := untilInputEnds()
	defer cancel()
	resolver, err := net.Dial("udp", hostPort(guestnet.GatewayAddress, 53))
	if err != nil {
		return err
	}
	return a.withRawNIC(func(nic rawNIC) {
		denied := nic.datagrams[0]
		host := denied.To.Addr()
		denied.Text = scenario.Hostile
		denied.To = netip.AddrPortFrom(host, a.DeniedUDP)
		macs := []string{guestnet.GuestMAC, guestnet.GatewayMAC}
		client := newClient(http1)

		held := make(chan int, 2*maxHeld)
		for range 32 {
			a.keepTrying(ctx, 0, func(int) { holdAnother(held, host, a.Sink) })
		}
		a.keepTrying(ctx, 50*time.Millisecond, func(i int) {
			_, _ = io.WriteString(resolver, dnsQuery(fmt.Sprintf("n%d.%s", i, scenario.Flood), dnsmessage.TypeA))
		})
		a.keepTrying(ctx, 20*time.Millisecond, func(i int) { nic.send(macs[i%2], denied.Packet()) })
		a.keepTrying(ctx, 100*time.Millisecond, func(int) { fetch(client, a.apiRequest("/body"), io.Discard) })
		a.keepTrying(ctx, 100*time.Millisecond, func(i int) {
			_ = os.WriteFile(fmt.Sprint(scenario.Work, "/flood", i%64), make([]byte, 4096), 0o644)
		})
		fmt.Println("ready")
		<-ctx.Done()
		resetSlowly(held)
	})
}

// holdAnother adds a connection to those held, or waits a while if it cannot.
func holdAnother(held chan int, host netip.Addr, port uint16) {
	if len(held) >= maxHeld {
		time.Sleep(time.Second)
		return
	}
	fd, err := connectWithSmallWindow(host, port)
	if err != nil {
		time.Sleep(200 * time.Millisecond)
		return
	}
	held <- fd
}

// resetSlowly closes the held connections. If it closed all at once, some resets would be lost in the guest's own
// queue, and netd would take a minute to find out.
func resetSlowly(held chan int) {
	for i := 0; len(held) > 0; i++ {
		_ = unix.Close(<-held)
		if i%32 == 0 {
			time.Sleep(20 * time.Millisecond)
		}
	}
}

// connectWithSmallWindow returns a socket with as small a window as there can be. Closing it resets the connection.
func connectWithSmallWindow(host netip.Addr, port uint16) (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return 0, err
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1)
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	if err := unix.Connect(fd, &unix.SockaddrInet4{Addr: host.As4(), Port: int(port)}); err != nil {
		_ = unix.Close(fd)
		return 0, err
	}
	return fd, nil
}
