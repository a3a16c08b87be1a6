package vm

import (
	"errors"
	"hash/maphash"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"quoll/schemas/handoff"
)

// maxPassing bounds the connections to one port that netd has not yet taken. More wait in the kernel.
const maxPassing = 16

// ports keeps the published sockets from netd. A datagram goes to it with a ticket that stands for its sender,
// and netd answers with that ticket, so it can send to nobody who has not sent to the port.
type ports struct {
	link  *handoffLink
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
var startBroker = func(*VM) broker { return broker{func(handoff.Dial) {}, func() {}} }

// A broker takes the requests of netd and of vmmd, and never waits.
type broker struct {
	dial      func(handoff.Dial)
	filesWire func()
}

// Publish serves listening TCP sockets and bound UDP ones, and what the children say on the links that carry sockets.
func (v *VM) Publish(sockets []int) {
	for number, fd := range sockets {
		v.ports.serve(byte(number), fd)
	}
	b := startBroker(v)
	go v.clients.serve(func(message handoff.Message) {
		if message.Which == handoff.MessageMsg_Which_filesWire {
			b.filesWire()
		}
	})
	go v.ports.link.serve(func(message handoff.Message) {
		switch message.Which {
		case handoff.MessageMsg_Which_datagram:
			v.ports.answer(*message.Datagram)
		case handoff.MessageMsg_Which_dial:
			b.dial(*message.Dial)
		default: // Only we send the others.
		}
	})
}

func (p *ports) answer(datagram handoff.Datagram) {
	to := p.peers[uint16(datagram.Ticket)].Load()
	if to != nil && maphash.Comparable(seed, *to) == datagram.Ticket {
		_, _ = to.socket.WriteToUDPAddrPort(datagram.Payload, to.addr) // UDP may lose it.
	}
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
		go p.accept(number, listener)
	} else if socket, ok := packets.(*net.UDPConn); ok {
		p.open[number] = socket
		go p.relay(number, socket)
	}
}

func (p *ports) accept(number byte, listener *net.TCPListener) {
	message := handoff.Message{Which: handoff.MessageMsg_Which_connection, Connection: &handoff.Connection{Port: number}}
	slots := make(chan struct{}, maxPassing)
	for conn := range accepted(listener.AcceptTCP) {
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			defer conn.Close()
			_ = p.link.pass(message, conn) // Then the client finds it closed.
		}()
	}
}

func (p *ports) relay(number byte, socket *net.UDPConn) {
	buffer := make([]byte, 1<<16)
	for {
		n, addr, err := socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			continue
		}
		from := peer{socket, addr}
		datagram := handoff.Datagram{Port: number, Ticket: maphash.Comparable(seed, from), Payload: buffer[:n]}
		p.peers[uint16(datagram.Ticket)].Store(&from)
		_ = p.link.send(handoff.Message{Which: handoff.MessageMsg_Which_datagram, Datagram: &datagram}, nil) // UDP may lose it.
	}
}
