// Package relay carries the guest's TCP and UDP, credd's connections, and what comes to published ports. For each it
// puts the other packages together: ask the user, dial, check the host that is named, and pump the bytes.
//
// It distrusts the guest, credd and whoever connects to a port, and bounds what each can make netd hold.
package relay

import (
	"net/netip"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"quoll/internal/ipc/mux"
	"quoll/netd/internal/ask"
	"quoll/netd/internal/dial"
	"quoll/netd/internal/journal"
	"quoll/netd/internal/names"
	"quoll/netd/internal/policy"
	"quoll/netd/internal/pump"
)

const (
	// maxPendingDials bounds the handshakes in progress. Past it, a SYN is dropped and the guest sends it again.
	maxPendingDials = 1024

	// maxConnections bounds what a guest, and those who connect to it, can pin in netd. Past it, they get a reset.
	maxConnections = 4096

	// maxPendingResets bounds the refusals that wait for a guest that takes no frames. Past it, a SYN gets no answer.
	maxPendingResets = 256
)

// A Relay carries one guest's traffic. Set every exported field, and then call Attach.
type Relay struct {
	Policy    *policy.Enforcer
	Questions *ask.Questions
	Dialer    *dial.Dialer
	FakeIPs   *names.FakeIPTable
	Pumps     *pump.Tracker
	Journal   *journal.Writer
	Credd     *mux.Session

	stack           *stack.Stack
	connectionSlots chan struct{}
	resetSlots      chan struct{}
	exchanges       exchangeTable
}

// Attach takes every connection and datagram that no socket of the stack's own is for.
func (r *Relay) Attach(s *stack.Stack) {
	r.stack = s
	r.connectionSlots = make(chan struct{}, maxConnections)
	r.resetSlots = make(chan struct{}, maxPendingResets)
	forwarder := tcp.NewForwarder(s, 0, maxPendingDials, r.forwardConnection)
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, forwarder.HandlePacket)
	s.SetTransportProtocolHandler(udp.ProtocolNumber, r.forwardDatagram)
}

// targetOf returns where the guest has addressed a packet, by name if the address is a fake one.
func (r *Relay) targetOf(id stack.TransportEndpointID) policy.Target {
	addr, _ := netip.AddrFromSlice(id.LocalAddress.AsSlice()) // It has 4 bytes or 16.
	if name := r.FakeIPs.Name(addr); name != "" {
		return policy.Target{Name: name, Port: id.LocalPort}
	}
	return policy.Target{Addr: addr, Port: id.LocalPort}
}

// takeSlot counts one more connection, or journals why it cannot.
func (r *Relay) takeSlot(target string) bool {
	select {
	case r.connectionSlots <- struct{}{}:
		return true
	default:
		r.Journal.Deny(target, "too many connections")
		return false
	}
}

func (r *Relay) releaseSlot() { <-r.connectionSlots }

// track returns the pumps of a flow, which is cut if they are evicted.
func (r *Relay) track(f *policy.Flow) *pump.Pair {
	return r.Pumps.Track(f.String(), func() { f.Cut(pump.ErrEvicted) })
}

// Shed resets some connections to make room, and returns false if there are none. The memory budget calls it.
func (r *Relay) Shed() bool {
	if r.abortLingering() >= pump.MinEvicted {
		return true
	}
	return r.Pumps.Evict(r.journalEviction)
}

func (r *Relay) journalEviction(target string) { r.Journal.Deny(target, pump.ErrEvicted.Error()) }

// abortLingering ends the connections that we have closed, and whose last bytes or own close the guest withholds. It
// returns how many there were.
func (r *Relay) abortLingering() int {
	count := 0
	lostData := "" // the target of one that had bytes still to deliver
	for _, dangling := range tcpip.GetDanglingEndpoints() {
		endpoint, isTCP := dangling.(*tcp.Endpoint)
		if !isTCP {
			continue
		}
		switch endpoint.EndpointState() {
		case tcp.StateClose, tcp.StateError:
			continue
		case tcp.StateFinWait1, tcp.StateClosing, tcp.StateLastAck:
			lostData = r.targetOf(endpoint.ID).String()
		}
		endpoint.Abort()
		count++
	}
	if lostData != "" {
		r.journalEviction(lostData)
	}
	return count
}
