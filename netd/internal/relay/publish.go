package relay

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"

	"quoll/internal/guestnet"
	"quoll/internal/ipc/rights"
	"quoll/netd/internal/nic"
	"quoll/schemas/handoff"
	"quoll/schemas/settings"
)

// maxWaiting bounds the bytes from one sender that wait for the guest. Further datagrams are lost.
const maxWaiting = 128 << 10

// A sender is a port's number and the supervisor's ticket for one peer of it.
type sender struct {
	port   uint8
	ticket uint64
}

// A publisher brings the guest what came to its published ports. It holds no socket of those ports.
type publisher struct {
	*Relay
	supervisor *rights.Handoff

	mu      sync.Mutex
	inboxes map[sender]*inbox
}

type inbox struct {
	datagrams chan []byte
	waiting   int // bytes, under the publisher's mu
}

// ServePorts returns when the supervisor's link fails.
func (r *Relay) ServePorts(supervisor *rights.Handoff, dials *Broker) error {
	p := &publisher{Relay: r, supervisor: supervisor, inboxes: map[sender]*inbox{}}
	for {
		r.Budget.Wait(nil)
		message, conn, err := supervisor.Receive()
		if err != nil {
			return err
		}
		switch message.Which {
		case handoff.MessageMsg_Which_dialed:
			dials.take(*message.Dialed, conn)
		case handoff.MessageMsg_Which_connection:
			if port, published := p.port(message.Connection.Port); published && conn != nil {
				go p.carryConn(hostConn{conn}, port)
			} else {
				_ = conn.Close()
			}
		case handoff.MessageMsg_Which_datagram:
			datagram := message.Datagram
			r.Budget.Count(len(datagram.Payload))
			if port, published := p.port(datagram.Port); published {
				p.deliver(sender{datagram.Port, datagram.Ticket}, datagram.Payload, port)
			}
		default: // The others are vmmd's.
		}
	}
}

// port finds none for what came just before its port was withdrawn.
func (p *publisher) port(number uint8) (_ settings.Port, published bool) {
	ports := p.routes.Load().Ports
	if int(number) >= len(ports) {
		return settings.Port{}, false
	}
	return ports[number], ports[number].Guest != 0
}

// dialGuest connects to the agent, which finds the server.
func (p *publisher) dialGuest(ctx context.Context, port settings.Port) (guestConn, error) {
	ctx, cancel := context.WithTimeout(ctx, p.Dialer.Timeout)
	defer cancel()
	conn, err := dialStack(ctx, p.stack, tcpip.FullAddress{Addr: nic.Guest, Port: guestnet.RelayPort})
	if err == nil {
		err = binary.Write(conn, binary.BigEndian, guestnet.RelayHeader{Port: port.Guest, UDP: port.UDP})
	}
	return conn, err
}

func publishedName(port settings.Port) string { return fmt.Sprint("published port ", port.Guest) }

func (p *publisher) carryConn(host hostConn, port settings.Port) {
	if !p.takeSlot(publishedName(port)) {
		reset(host)
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	h := p.hold(publishedName(port), func() {
		cancel()
		reset(host)
	})
	release := func() {
		cancel()
		p.release(h)
		<-p.slots
	}
	guest, err := p.dialGuest(ctx, port)
	if err != nil {
		reset(host)
		release()
		return
	}
	stopAbort := context.AfterFunc(ctx, guest.endpoint.Abort)
	h.fit(guest, len(p.slots))
	h.splice(host, guest, h.outward.copyAll, func(error) { // Both sides have been told.
		stopAbort()
		_ = guest.Close()
		_ = host.Close()
		release()
	})
}

func (p *publisher) deliver(from sender, datagram []byte, port settings.Port) {
	p.mu.Lock()
	defer p.mu.Unlock()
	in := p.inboxes[from]
	if in == nil {
		in = &inbox{datagrams: make(chan []byte, 256)}
		p.inboxes[from] = in
		ctx, cancel := context.WithCancel(context.Background())
		e := p.exchanges.start(cancel)
		go func() {
			defer p.release(p.hold(publishedName(port), cancel))
			defer cancel()
			defer e.close()
			p.carryDatagrams(ctx, e, from, in, port)
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.inboxes, from)
		}()
	}
	if len(in.datagrams) < cap(in.datagrams) && in.waiting+len(datagram) <= maxWaiting {
		in.waiting += len(datagram)
		in.datagrams <- datagram
	}
}

// carryDatagrams uses a connection, so a datagram of any size crosses the NIC with no fragments.
func (p *publisher) carryDatagrams(ctx context.Context, e *exchange, from sender, in *inbox, port settings.Port) {
	guest, err := p.dialGuest(ctx, port)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, guest.endpoint.Abort)
	go func() {
		defer e.end()
		for datagram, err := guestnet.ReadDatagram(guest); err == nil; datagram, err = guestnet.ReadDatagram(guest) {
			e.touch()
			answer := handoff.Datagram{Port: from.port, Ticket: from.ticket, Payload: datagram}
			_ = p.supervisor.Send(handoff.Message{Which: handoff.MessageMsg_Which_datagram, Datagram: &answer}) // UDP may lose it.
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return
		case datagram := <-in.datagrams:
			p.mu.Lock()
			in.waiting -= len(datagram)
			p.mu.Unlock()
			if e.touch(); guestnet.WriteDatagram(guest, datagram) != nil {
				return
			}
		}
	}
}

// A hostConn is a connection that the supervisor made. net.FileConn would need calls that the jail lacks.
type hostConn struct{ *os.File }

func (c hostConn) CloseWrite() error {
	return c.control(func(fd int) error { return syscall.Shutdown(fd, syscall.SHUT_WR) })
}

func (c hostConn) SetLinger(seconds int) error {
	return c.control(func(fd int) error {
		return syscall.SetsockoptLinger(fd, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1, Linger: int32(seconds)})
	})
}

func (c hostConn) control(call func(fd int) error) (result error) {
	raw, err := c.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { result = call(int(fd)) })
	}
	return errors.Join(err, result)
}
