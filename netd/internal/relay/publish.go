package relay

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"sync"

	"gvisor.dev/gvisor/pkg/tcpip"

	"quoll/internal/guestnet"
	"quoll/internal/ipc/rights"
	"quoll/netd/internal/guestsock"
	"quoll/netd/internal/hostsock"
	"quoll/netd/internal/nic"
	"quoll/schemas/handoff"
	"quoll/schemas/settings"
)

// So many datagrams, and bytes, from one sender may wait for the guest. Further ones are lost.
const maxQueuedDatagrams, maxQueuedBytes = 256, 128 << 10

// A publisher brings the guest what came to its published ports. It holds no listening socket: the supervisor does.
type publisher struct {
	*Relay
	supervisor *rights.Handoff

	mu      sync.Mutex
	inboxes map[sender]*inbox
}

// A sender is one peer of a UDP port: the supervisor's number for the socket, and its ticket for that peer.
type sender struct {
	port   uint8
	ticket uint64
}

// An inbox is one sender's datagrams on their way to the guest.
type inbox struct {
	datagrams chan []byte
	bytes     int // under publisher.mu
}

// ServePorts reads the supervisor's link until that fails. The answers to the broker's dials come on it too.
func (r *Relay) ServePorts(supervisor *rights.Handoff, broker *hostsock.Broker) error {
	p := &publisher{Relay: r, supervisor: supervisor, inboxes: map[sender]*inbox{}}
	for {
		r.Pumps.Budget.Wait(nil)
		message, socket, err := supervisor.Receive()
		if err != nil {
			return err
		}
		switch message.Which {
		case handoff.MessageMsg_Which_dialed:
			broker.Deliver(*message.Dialed, socket)
		case handoff.MessageMsg_Which_connection:
			p.acceptConnection(message.Connection.Port, socket)
		case handoff.MessageMsg_Which_datagram:
			p.acceptDatagram(message.Datagram)
		default: // The others are vmmd's.
		}
	}
}

// port finds none for what came just before its port was withdrawn.
func (p *publisher) port(number uint8) (_ settings.Port, published bool) {
	ports := p.Policy.Current().Ports
	if int(number) >= len(ports) {
		return settings.Port{}, false
	}
	return ports[number], ports[number].Guest != 0
}

// dialGuest connects to the agent, which finds the server.
func (p *publisher) dialGuest(ctx context.Context, port settings.Port) (guestsock.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, p.Dialer.Timeout)
	defer cancel()
	conn, err := guestsock.Dial(ctx, p.stack, tcpip.FullAddress{Addr: nic.Guest, Port: guestnet.RelayPort})
	if err != nil {
		return guestsock.Conn{}, err
	}
	if err := binary.Write(conn, binary.BigEndian, guestnet.RelayHeader{Port: port.Guest, UDP: port.UDP}); err != nil {
		conn.Abort()
		return guestsock.Conn{}, err
	}
	return conn, nil
}

// journalName stands for a port where the journal has a target.
func journalName(port settings.Port) string { return fmt.Sprint("published port ", port.Guest) }

// acceptConnection takes a socket that is nil if netd had no descriptor free for it.
func (p *publisher) acceptConnection(number uint8, socket *os.File) {
	if socket == nil {
		return
	}
	port, published := p.port(number)
	if !published {
		_ = socket.Close() // Nothing was written to it.
		return
	}
	go p.carryConnection(hostsock.Conn{File: socket}, port)
}

func (p *publisher) carryConnection(host hostsock.Conn, port settings.Port) {
	if !p.takeSlot(journalName(port)) {
		hostsock.Reset(host)
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	pumps := p.Pumps.Track(journalName(port), func() {
		cancel()
		hostsock.Reset(host)
	})
	release := func() {
		cancel()
		pumps.Release()
		p.releaseSlot()
	}
	guest, err := p.dialGuest(ctx, port)
	if err != nil {
		hostsock.Reset(host)
		release()
		return
	}
	stopAbort := context.AfterFunc(ctx, guest.Abort)
	pumps.ScaleTo(len(p.connectionSlots), guest)
	pumps.Splice(host, guest, pumps.Outward.Copy, func(error) {
		// Both sides have been told of any error, and may be closed already.
		stopAbort()
		_ = guest.Close()
		_ = host.Close()
		release()
	})
}

func (p *publisher) acceptDatagram(datagram *handoff.Datagram) {
	size := len(datagram.Payload)
	p.Pumps.Budget.Count(size)
	port, published := p.port(datagram.Port)
	if !published {
		return
	}
	from := sender{datagram.Port, datagram.Ticket}
	p.mu.Lock()
	defer p.mu.Unlock()
	in := p.inboxes[from]
	if in == nil {
		in = p.openInboxLocked(from, port)
	}
	if len(in.datagrams) < cap(in.datagrams) && in.bytes+size <= maxQueuedBytes {
		in.bytes += size
		in.datagrams <- datagram.Payload
	}
}

// openInboxLocked starts the exchange with a new sender. The inbox goes when that ends.
func (p *publisher) openInboxLocked(from sender, port settings.Port) *inbox {
	in := &inbox{datagrams: make(chan []byte, maxQueuedDatagrams)}
	p.inboxes[from] = in
	ctx, cancel := context.WithCancel(context.Background())
	e := p.exchanges.add(cancel)
	go func() {
		pumps := p.Pumps.Track(journalName(port), cancel) // They copy nothing, but let it be evicted.
		defer pumps.Release()
		defer cancel()
		defer e.remove()
		p.carryDatagrams(ctx, e, from, in, port)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.inboxes, from)
	}()
	return in
}

// carryDatagrams uses a TCP connection, so a datagram of any size crosses the NIC with no fragments.
func (p *publisher) carryDatagrams(ctx context.Context, e *exchange, from sender, in *inbox, port settings.Port) {
	guest, err := p.dialGuest(ctx, port)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, guest.Abort)
	go p.carryReplies(guest, e, from)
	for {
		select {
		case <-ctx.Done():
			return
		case datagram := <-in.datagrams:
			p.mu.Lock()
			in.bytes -= len(datagram)
			p.mu.Unlock()
			e.touch()
			if err := guestnet.WriteDatagram(guest, datagram); err != nil {
				return
			}
		}
	}
}

func (p *publisher) carryReplies(guest guestsock.Conn, e *exchange, to sender) {
	defer e.end()
	for {
		payload, err := guestnet.ReadDatagram(guest)
		if err != nil {
			return
		}
		e.touch()
		reply := handoff.Datagram{Port: to.port, Ticket: to.ticket, Payload: payload}
		message := handoff.Message{Which: handoff.MessageMsg_Which_datagram, Datagram: &reply}
		_ = p.supervisor.Send(message) // UDP may lose it.
	}
}
