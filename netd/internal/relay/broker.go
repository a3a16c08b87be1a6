package relay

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

// A Broker gets connections from a supervisor that has no connect filter. ServePorts brings it the answers.
type Broker struct {
	Supervisor *rights.Handoff

	mu      sync.Mutex
	waiting map[uint64]chan<- passed
}

type passed struct {
	socket *os.File
	errno  syscall.Errno
}

// Connect is a proxy.Dial.
func (b *Broker) Connect(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	request := handoff.Dial{ID: rand.Uint64(), Address: to.String(), UDP: network == "udp"}
	answered := make(chan passed, 1)
	b.mu.Lock()
	if b.waiting == nil {
		b.waiting = map[uint64]chan<- passed{}
	}
	b.waiting[request.ID] = answered
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if delete(b.waiting, request.ID); len(answered) > 0 {
			_ = (<-answered).socket.Close()
		}
	}()
	if err := b.Supervisor.Send(handoff.Message{Which: handoff.MessageMsg_Which_dial, Dial: &request}); err != nil {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case answer := <-answered:
		if answer.socket == nil {
			return nil, &net.OpError{Op: "dial", Net: network, Addr: net.TCPAddrFromAddrPort(to), Err: cmp.Or(answer.errno, syscall.EMFILE)}
		} else if request.UDP {
			return brokeredDatagrams{brokeredConn{hostConn{answer.socket}, to}}, nil
		}
		return brokeredConn{hostConn{answer.socket}, to}, nil
	}
}

// take closes a socket for which nobody waits any longer.
func (b *Broker) take(answer handoff.Dialed, socket *os.File) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if waiter := b.waiting[answer.ID]; waiter != nil {
		delete(b.waiting, answer.ID)
		waiter <- passed{socket, syscall.Errno(answer.Errno)}
	} else {
		_ = socket.Close()
	}
}

type brokeredConn struct {
	hostConn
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
