// Package inbound takes what netd brings from published ports to the guest's servers, on whichever
// of the guest's addresses they listen. It trusts netd, which has decided who may connect.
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

// serverAddresses are where a server may listen, in the order in which they are tried.
var serverAddresses = []netip.Addr{loopback4, netip.IPv6Loopback(), netip.MustParseAddr(guestnet.GuestAddress)}

var loopback4 = netip.MustParseAddr("127.0.0.1")

// Start serves the relay port in the background, unless it does already.
var Start = sync.OnceValue(start)

func start() error {
	address := &net.TCPAddr{IP: net.ParseIP(guestnet.GuestAddress), Port: guestnet.RelayPort}
	listener, err := net.ListenTCP("tcp4", address)
	if err != nil {
		return err
	}
	go acceptAll(listener)
	return nil
}

func acceptAll(listener *net.TCPListener) {
	for {
		netd, err := listener.AcceptTCP()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // The guest is out of descriptors, for now.
			continue
		}
		go func() { closeAfter(netd, relay(netd)) }()
	}
}

// closeAfter resets the connection if err is not nil, since a stream that was cut must not look complete.
func closeAfter(conn *net.TCPConn, err error) {
	if err != nil {
		_ = conn.SetLinger(0) // It fails only if the connection has ended already.
	}
	_ = conn.Close() // Likewise.
}

func relay(netd *net.TCPConn) error {
	var header guestnet.RelayHeader
	if err := binary.Read(netd, binary.BigEndian, &header); err != nil {
		return err
	}
	if header.UDP {
		return relayDatagrams(netd, header.Port)
	}
	server, err := dialServer(header.Port)
	if err != nil {
		return err
	}
	err = relayStream(netd, server)
	closeAfter(server, err)
	return err
}

func dialServer(port uint16) (server *net.TCPConn, err error) {
	for _, addr := range serverAddresses {
		server, err = net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, port)))
		if err == nil {
			break
		}
	}
	return server, err
}

// relayStream returns when both directions have ended, or one has failed.
func relayStream(netd, server *net.TCPConn) error {
	done := make(chan error, 2)
	copyOneWay := func(to, from *net.TCPConn) {
		_, err := io.Copy(to, from)
		if err == nil {
			_ = to.CloseWrite() // If that side has gone, the other direction finds out.
		}
		done <- err
	}
	go copyOneWay(netd, server)
	go copyOneWay(server, netd)
	if err := <-done; err != nil {
		return err
	}
	return <-done
}

// relayDatagrams ends if the server has gone, so that the sender's next datagram looks for it again.
func relayDatagrams(netd *net.TCPConn, port uint16) error {
	server, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(udpServerAddress(port), port)))
	if err != nil {
		return err
	}
	defer server.Close()
	go relayAnswers(netd, server)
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

func relayAnswers(netd *net.TCPConn, server *net.UDPConn) {
	defer netd.Close()
	buffer := make([]byte, guestnet.MaxDatagram)
	for {
		n, err := server.Read(buffer)
		if err != nil {
			return
		}
		if err := guestnet.WriteDatagram(netd, buffer[:n]); err != nil {
			return
		}
	}
}

// udpServerAddress finds a UDP server in the kernel's tables, since only a datagram that is lost would show where
// there is none.
func udpServerAddress(port uint16) netip.Addr {
	for _, table := range []string{"/proc/net/udp", "/proc/net/udp6"} {
		sockets, _ := os.ReadFile(table) // A kernel without IPv6 lacks the second.
		for _, field := range localAddresses(string(sockets)) {
			text, hasPort := strings.CutSuffix(field, fmt.Sprintf(":%04X", port))
			addr, isValid := parseKernelAddress(text)
			switch {
			case !hasPort || !isValid:
				continue
			case addr == netip.IPv6Unspecified():
				return netip.IPv6Loopback()
			case addr.IsUnspecified():
				return loopback4
			default:
				return addr.Unmap()
			}
		}
	}
	return loopback4
}

// parseKernelAddress reads an address in the form of /proc/net, which is little-endian words in hexadecimal.
func parseKernelAddress(text string) (netip.Addr, bool) {
	raw, err := hex.DecodeString(text)
	if err != nil {
		return netip.Addr{}, false
	}
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word)
	}
	return netip.AddrFromSlice(raw)
}

// localAddresses returns the second column of such a table.
func localAddresses(table string) (column []string) {
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) > 1 {
			column = append(column, fields[1])
		}
	}
	return column
}
