// Package inbound takes what netd brings from published ports to the guest's servers, on whichever
// of the guest's addresses they listen.
package inbound

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"quoll/internal/guestnet"
)

// places are where a server may listen, in the order in which they are tried.
var places = []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback(), netip.MustParseAddr(guestnet.GuestAddress)}

// Start serves the relay port in the background, unless it does already.
var Start = sync.OnceValue(start)

func start() error {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.ParseIP(guestnet.GuestAddress), Port: guestnet.RelayPort})
	if err != nil {
		return err
	}
	go func() {
		for {
			if netd, err := listener.AcceptTCP(); err == nil {
				go serve(netd)
			} else {
				time.Sleep(100 * time.Millisecond) // Out of descriptors, for now.
			}
		}
	}()
	return nil
}

func serve(netd *net.TCPConn) {
	defer netd.Close()
	var header guestnet.RelayHeader
	err := binary.Read(netd, binary.BigEndian, &header)
	if err == nil && header.UDP {
		err = carryDatagrams(netd, header.Port)
	} else if err == nil {
		err = carryStream(netd, header.Port)
	}
	if err != nil {
		_ = netd.SetLinger(0) // A stream that was cut must not look complete.
	}
}

func carryStream(netd *net.TCPConn, port uint16) (err error) {
	var server *net.TCPConn
	for _, addr := range places {
		if server, err = net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, port))); err == nil {
			break
		}
	}
	if err != nil {
		return err
	}
	defer server.Close()
	done := make(chan error, 2)
	pump := func(to, from *net.TCPConn) {
		_, err := io.Copy(to, from)
		if err == nil {
			_ = to.CloseWrite() // If that side has gone, the other direction finds out.
		}
		done <- err
	}
	go pump(netd, server)
	go pump(server, netd)
	if err = <-done; err == nil {
		err = <-done
	}
	if err != nil {
		_ = server.SetLinger(0)
	}
	return err
}

// carryDatagrams ends if the server has gone, so that the sender's next datagram looks for it again.
func carryDatagrams(netd *net.TCPConn, port uint16) error {
	server, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(boundAt(port), port)))
	if err != nil {
		return err
	}
	defer server.Close()
	go func() {
		defer netd.Close()
		for datagram := make([]byte, guestnet.MaxDatagram); ; {
			if n, err := server.Read(datagram); err != nil || guestnet.WriteDatagram(netd, datagram[:n]) != nil {
				return
			}
		}
	}()
	for {
		datagram, err := guestnet.ReadDatagram(netd)
		if err != nil {
			return err
		}
		if _, err := server.Write(datagram); errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
	}
}

// boundAt finds a UDP server in the kernel's tables, since only a datagram that is lost would show
// where there is none.
func boundAt(port uint16) netip.Addr {
	for _, table := range []string{"/proc/net/udp", "/proc/net/udp6"} {
		sockets, _ := os.ReadFile(table) // A kernel without IPv6 lacks the second.
		for _, field := range localAddresses(string(sockets)) {
			text, ours := strings.CutSuffix(field, fmt.Sprintf(":%04X", port))
			raw, _ := hex.DecodeString(text)
			for word := range slices.Chunk(raw, 4) {
				slices.Reverse(word) // The kernel prints little-endian words.
			}
			switch addr, ok := netip.AddrFromSlice(raw); {
			case !ours || !ok:
			case addr == netip.IPv6Unspecified():
				return netip.IPv6Loopback()
			case !addr.IsUnspecified():
				return addr.Unmap()
			default:
				return places[0]
			}
		}
	}
	return places[0]
}

func localAddresses(table string) (column []string) {
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) > 1 {
			column = append(column, fields[1])
		}
	}
	return column
}
