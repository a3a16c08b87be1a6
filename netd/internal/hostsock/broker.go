package hostsock

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"quoll/internal/ipc/rights"
	"quoll/schemas/handoff"
)

// A Broker asks for each connection, on a host whose supervisor cannot filter connect. Whoever reads the supervisor's
// link passes its answers to Deliver.
type Broker struct {
	supervisor *rights.Handoff

	mu      sync.Mutex
	waiting map[uint64]chan dialResult // by the id of the request
}

// A dialResult has a socket, or else why there is none.
type dialResult struct {
	socket *os.File
	errno  syscall.Errno
}

// NewBroker only writes to the link.
func NewBroker(supervisor *rights.Handoff) *Broker {
	return &Broker{supervisor: supervisor, waiting: map[uint64]chan dialResult{}}
}

// Dial is a DialFunc.
func (b *Broker) Dial(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	request := handoff.Dial{ID: rand.Uint64(), Address: to.String(), UDP: network == "udp"}
	answered := make(chan dialResult, 1)
	b.mu.Lock()
	b.waiting[request.ID] = answered
	b.mu.Unlock()
	defer b.stopWaiting(request.ID, answered)
	if err := b.supervisor.Send(handoff.Message{Which: handoff.MessageMsg_Which_dial, Dial: &request}); err != nil {
		return nil, err
	}
	var result dialResult
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result = <-answered:
	}
	if result.socket == nil {
		// With no errno, the supervisor sent a socket for which we had no free descriptor.
		errno := cmp.Or(result.errno, syscall.EMFILE)
		return nil, &net.OpError{Op: "dial", Net: network, Addr: net.TCPAddrFromAddrPort(to), Err: errno}
	}
	conn := brokeredConn{Conn{result.socket}, to}
	if request.UDP {
		return brokeredDatagrams{conn}, nil
	}
	return conn, nil
}

// stopWaiting closes a socket that came just too late.
func (b *Broker) stopWaiting(id uint64, answered chan dialResult) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.waiting, id)
	select {
	case late := <-answered:
		_ = late.socket.Close() // It may be nil.
	default:
	}
}

// Deliver takes the supervisor's answer to a Dial. It closes the socket if nobody waits for it any longer.
func (b *Broker) Deliver(answer handoff.Dialed, socket *os.File) {
	b.mu.Lock()
	defer b.mu.Unlock()
	answered := b.waiting[answer.ID]
	if answered == nil {
		_ = socket.Close() // It may be nil.
		return
	}
	delete(b.waiting, answer.ID)
	answered <- dialResult{socket, syscall.Errno(answer.Errno)}
}

type brokeredConn struct {
	Conn
	peer netip.AddrPort
}

func (c brokeredConn) LocalAddr() net.Addr  { return &net.TCPAddr{} }
func (c brokeredConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.peer) }

// brokeredDatagrams is a net.PacketConn, by which the DNS library knows not to frame its messages.
type brokeredDatagrams struct{ brokeredConn }

func (c brokeredDatagrams) Read(p []byte) (int, error) {
	n, err := c.File.Read(p)
	if errors.Is(err, io.EOF) { // That is an empty datagram.
		err = nil
	}
	return n, err
}

func (c brokeredDatagrams) ReadFrom(p []byte) (int, net.Addr, error) {
	n, err := c.Read(p)
	return n, c.RemoteAddr(), err
}

func (c brokeredDatagrams) WriteTo(p []byte, _ net.Addr) (int, error) { return c.Write(p) }
