package vm

import (
	"encoding/binary"
	"errors"
	"hash/maphash"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
)

// ports keeps the published sockets from netd. Each message on its link starts with a port's number.
// A TCP connection comes with that alone. A datagram follows a ticket that stands for its sender,
// and netd answers in the same form, so it can send to nobody who has not sent to the port.
type ports struct {
	link  *net.UnixConn
	peers [1 << 16]atomic.Pointer[peer] // by ticket; a newcomer may displace another
	open  [1 << 8]io.Closer             // by number, under mu
	mu    sync.Mutex
}

type peer struct {
	socket *net.UDPConn
	addr   netip.AddrPort
}

var seed = maphash.MakeSeed()

// startBroker is replaced by brokered.go, where there is no connect filter.
var startBroker = func(*VM) (dial func([]byte)) { return func([]byte) {} }

// Publish serves listening TCP sockets and bound UDP ones, and netd's answers.
func (v *VM) Publish(sockets []int) {
	for number, fd := range sockets {
		v.ports.serve(byte(number), fd)
	}
	go func() {
		for message, dial := make([]byte, 1<<16), startBroker(v); ; {
			n, _ := v.ports.link.Read(message) // We hold the other end too, so it stays open.
			ticket := binary.BigEndian.Uint64(message[1:])
			if p := v.ports.peers[uint16(ticket)].Load(); n >= 9 && p != nil && maphash.Comparable(seed, *p) == ticket {
				_, _ = p.socket.WriteToUDPAddrPort(message[9:n], p.addr) // UDP may lose it.
			} else {
				dial(message[:n])
			}
		}
	}()
}

// replace takes the socket that a client sends, if it sends one.
func (p *ports) replace(number byte, client *net.UnixConn) error {
	rights := make([]byte, syscall.CmsgSpace(4))
	_, size, _, _, err := client.ReadMsgUnix([]byte{0}, rights)
	fds := []int{-1}
	if attached, _ := syscall.ParseSocketControlMessage(rights[:size]); len(attached) > 0 {
		fds, err = syscall.ParseUnixRights(&attached[0])
	}
	if err == nil {
		p.serve(number, fds[0])
		_, err = client.Write([]byte{0})
	}
	return err
}

// serve closes the socket that had the number. A negative fd leaves it at that.
func (p *ports) serve(number byte, fd int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open[number] != nil {
		_ = p.open[number].Close()
	}
	if fd < 0 {
		return
	}
	file := os.NewFile(uintptr(fd), "port")
	defer file.Close()
	listener, _ := net.FileListener(file) // It is one or the other.
	packets, _ := net.FilePacketConn(file)
	if listener, ok := listener.(*net.TCPListener); ok {
		p.open[number] = listener
		go func() {
			for conn := range accepted(listener.AcceptTCP) {
				raw, _ := conn.SyscallConn() // It is open.
				_, _ = pass(p.link, number, raw), conn.Close()
			}
		}()
	} else if socket, ok := packets.(*net.UDPConn); ok {
		p.open[number] = socket
		go p.relay(number, socket)
	}
}

func (p *ports) relay(number byte, socket *net.UDPConn) {
	for message := append([]byte{number}, make([]byte, 1<<16)...); ; {
		if n, addr, err := socket.ReadFromUDPAddrPort(message[9:]); errors.Is(err, net.ErrClosed) {
			return
		} else if err == nil {
			ticket := maphash.Comparable(seed, peer{socket, addr})
			p.peers[uint16(ticket)].Store(&peer{socket, addr})
			binary.BigEndian.PutUint64(message[1:], ticket)
			_, _ = p.link.Write(message[:9+n])
		}
	}
}
