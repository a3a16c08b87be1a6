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

	"quoll/schemas/handoff"
)

// maxPendingConns bounds the connections to one port that netd has not yet taken. More wait in the kernel.
const maxPendingConns = 16

// publishedPorts holds the sockets of the published ports, which netd never gets. A datagram goes to netd with a
// ticket that stands for its sender, and netd answers with that ticket. So netd can send only to those who have
// sent to the port.
type publishedPorts struct {
	netd *handoffLink

	// peers is indexed by the low bits of a ticket. A new peer may displace another.
	peers [1 << 16]atomic.Pointer[udpPeer]

	mu      sync.Mutex
	sockets [1 << 8]io.Closer // by number
}

// A udpPeer has sent a datagram to a published socket.
type udpPeer struct {
	socket *net.UDPConn
	addr   netip.AddrPort
}

// ticketSeed is secret from netd, so that it cannot make up a ticket.
var ticketSeed = maphash.MakeSeed()

func (p udpPeer) ticket() uint64 { return maphash.Comparable(ticketSeed, p) }

// replace closes the socket that has the number, and serves file in its place unless that is nil. It closes file.
func (p *publishedPorts) replace(number uint8, file *os.File) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old := p.sockets[number]; old != nil {
		_ = old.Close()
		p.sockets[number] = nil
	}
	if file == nil {
		return nil
	}
	defer file.Close()

	// The file is of one kind or the other, so one of these two fails.
	listener, listenerErr := net.FileListener(file)
	packetConn, packetErr := net.FilePacketConn(file)
	if tcp, ok := listener.(*net.TCPListener); ok {
		p.sockets[number] = tcp
		go p.passConnections(number, tcp)
		return nil
	}
	if udp, ok := packetConn.(*net.UDPConn); ok {
		p.sockets[number] = udp
		go p.passDatagrams(number, udp)
		return nil
	}
	return errors.Join(errors.New("the socket cannot be served as TCP or as UDP"), listenerErr, packetErr)
}

// passConnections gives netd each connection to a port, until the listener is closed.
func (p *publishedPorts) passConnections(number uint8, listener *net.TCPListener) {
	message := handoff.Message{
		Which:      handoff.MessageMsg_Which_connection,
		Connection: &handoff.Connection{Port: number},
	}
	pending := make(chan struct{}, maxPendingConns)
	for conn := range connections(listener.AcceptTCP) {
		pending <- struct{}{}
		go func() {
			defer func() { <-pending }()
			defer conn.Close()
			_ = p.netd.pass(message, conn) // If this fails, the client finds its connection closed.
		}()
	}
}

// passDatagrams gives netd each datagram that comes to a port, until the socket is closed.
func (p *publishedPorts) passDatagrams(number uint8, socket *net.UDPConn) {
	buffer := make([]byte, 1<<16)
	for {
		n, addr, err := socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue // An error on a UDP socket is about one datagram.
		}
		sender := udpPeer{socket: socket, addr: addr}
		datagram := handoff.Datagram{Port: number, Ticket: sender.ticket(), Payload: buffer[:n]}
		p.peers[uint16(datagram.Ticket)].Store(&sender)
		message := handoff.Message{Which: handoff.MessageMsg_Which_datagram, Datagram: &datagram}
		_ = p.netd.send(message, nil) // UDP may lose a datagram.
	}
}

// sendReply sends netd's datagram to the peer that its ticket stands for, if there is one.
func (p *publishedPorts) sendReply(datagram handoff.Datagram) {
	peer := p.peers[uint16(datagram.Ticket)].Load()
	if peer != nil && peer.ticket() == datagram.Ticket {
		_, _ = peer.socket.WriteToUDPAddrPort(datagram.Payload, peer.addr) // UDP may lose a datagram.
	}
}
