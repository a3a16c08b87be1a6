package relay

import (
	"context"

	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"quoll/netd/internal/guestsock"
	"quoll/netd/internal/names"
	"quoll/netd/internal/policy"
)

// forwardDatagram takes the first datagram of an exchange. If it returns false, the stack answers that the port is
// unreachable.
func (r *Relay) forwardDatagram(id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
	target := r.targetOf(id)
	target.UDP = true
	if names.FakeRange.Contains(target.Addr) {
		r.Journal.Deny(target.String(), policy.ErrUnknownFakeIP.Error())
		return false
	}
	if !r.Policy.Current().Allows(target) {
		r.Journal.Deny(target.String(), policy.ErrNoGrant.Error())
		return false
	}
	var queue waiter.Queue
	endpoint, failure := udp.NewForwarderRequest(r.stack, id, packet).CreateEndpoint(&queue)
	if failure != nil {
		return false
	}
	go r.carryExchange(guestsock.NewDatagrams(&queue, endpoint), r.Policy.Open(target))
	return true
}

// carryExchange returns at the first error in either direction. The guest's next datagram then starts another.
func (r *Relay) carryExchange(guest guestsock.Datagrams, f *policy.Flow) {
	pumps := r.track(f)
	defer pumps.Release()
	defer guest.Close()
	defer f.Close()
	e := r.exchanges.add(func() { f.Cancel(nil) })
	defer e.remove()
	far, err := r.Dialer.Dial(f)
	if err != nil {
		return // The dialer has journalled it.
	}
	stopClosing := context.AfterFunc(f, func() { _ = far.Close() }) // This ends the inward copy.
	defer stopClosing()
	go func() { f.Cancel(pumps.Outward.CopyDatagrams(far.Conn, guest, e.touch)) }()
	f.Cancel(pumps.Inward.CopyDatagrams(guest, far.Conn, e.touch))
}
