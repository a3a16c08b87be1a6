package vm

import (
	"encoding/binary"
	"hash/maphash"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
)

// ports keeps the published sockets from netd. Each message on its link starts with a port's number.
// A TCP connection comes with that alone. A datagram follows a ticket that stands for its sender,
// and netd answers in the same form, so it can send to nobody who has not sent to the port.
type ports struct {
	link  *net.UnixConn
	peers [1 << 16]atomic.Pointer[peer] // by ticket; a newcomer may displace another
}

type peer struct {
	socket *net.UDPConn
	addr   netip.AddrPort
}

var seed = maphash.MakeSeed()

// Publish serves listening TCP sockets and bound UDP ones, for as long as the supervisor runs.
func (v *VM) Publish(sockets []int) {
	for number, fd := range sockets {
		go v.ports.serve(byte(number), os.NewFile(uintptr(fd), "port"))
	}
	go func() {
		for message := make([]byte, 1<<16); ; {
			n, _ := v.ports.link.Read(message) // We hold the other end too, so it stays open.
			ticket := binary.BigEndian.Uint64(message[1:])
			if p := v.ports.peers[uint16(ticket)].Load(); n >= 9 && p != nil && maphash.Comparable(seed, *p) == ticket {
				_, _ = p.socket.WriteToUDPAddrPort(message[9:n], p.addr) // UDP may lose it.
			}
		}
	}()
}

func (p *ports) serve(number byte, file *os.File) {
	listener, _ := net.FileListener(file) // It is one or the other.
	packets, _ := net.FilePacketConn(file)
	if listener, ok := listener.(*net.TCPListener); ok {
		for conn := range accepted(listener.AcceptTCP) {
			raw, _ := conn.SyscallConn() // It is open.
			_, _ = pass(p.link, number, raw), conn.Close()
		}
	}
	socket, _ := packets.(*net.UDPConn)
	for message := append([]byte{number}, make([]byte, 1<<16)...); socket != nil; {
		if n, addr, err := socket.ReadFromUDPAddrPort(message[9:]); err == nil {
			ticket := maphash.Comparable(seed, peer{socket, addr})
			p.peers[uint16(ticket)].Store(&peer{socket, addr})
			binary.BigEndian.PutUint64(message[1:], ticket)
			_, _ = p.link.Write(message[:9+n])
		}
	}
}
