package relay

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"quoll/netd/internal/nic"
)

// keepAlive is how soon we ask whether a silent guest still has a connection. One that it has
// half closed and then forgotten would otherwise last as long as the origin keeps it.
// A crowd is asked sooner. Its resets can be lost, and what it has left may keep others out.
const keepAlive, crowdKeepAlive = time.Minute, 15 * time.Second

// A guestSocket is netstack's end of a connection or an exchange with the guest.
type guestSocket struct {
	endpoint tcpip.Endpoint
	queue    *waiter.Queue
}

const (
	readable = waiter.ReadableEvents | waiter.EventErr | waiter.EventHUp
	writable = waiter.WritableEvents | waiter.EventErr | waiter.EventHUp
)

func (s guestSocket) ready(events waiter.EventMask) bool { return s.endpoint.Readiness(events) != 0 }

func (s guestSocket) await(events waiter.EventMask) {
	if s.ready(events) {
		return
	}
	entry, changed := waiter.NewChannelEntry(events)
	s.queue.EventRegister(&entry)
	defer s.queue.EventUnregister(&entry)
	if !s.ready(events) {
		<-changed
	}
}

// restUntil waits with no goroutine.
func (s guestSocket) restUntil(events waiter.EventMask) resting {
	return func(resume func()) {
		var entry waiter.Entry
		var woken atomic.Bool
		wake := func(waiter.EventMask) {
			if woken.CompareAndSwap(false, true) {
				go func() {
					s.queue.EventUnregister(&entry)
					resume()
				}()
			}
		}
		entry = waiter.NewFunctionEntry(events, wake)
		s.queue.EventRegister(&entry)
		if s.ready(events) {
			wake(events)
		}
	}
}

// guestDatagrams are those between the guest's port and one outside.
type guestDatagrams struct {
	*gonet.UDPConn
	guestSocket
}

// A guestConn is a connection that ends in the guest.
type guestConn struct {
	*gonet.TCPConn
	guestSocket
}

// fit suits a connection to the number of others.
func (h *holder) fit(guest guestConn, others int) {
	h.outward.rests, h.inward.rests = others >= crowd, others >= crowd
	if others >= crowd {
		_ = guest.endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(crowdKeepAlive))) // TCP has this option.
	}
	if size := windowFor(others); size < nic.MaxBuffer {
		guest.endpoint.SocketOptions().SetSendBufferSize(size, true)
		guest.endpoint.SocketOptions().SetReceiveBufferSize(size, true)
	}
}

func newGuestConn(queue *waiter.Queue, endpoint tcpip.Endpoint) guestConn {
	endpoint.SocketOptions().SetKeepAlive(true)
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(keepAlive))) // TCP has this option.
	return guestConn{TCPConn: gonet.NewTCPConn(queue, endpoint), guestSocket: guestSocket{endpoint, queue}}
}

// dialStack is gonet's dial, but keeps hold of the endpoint, without which there is no reset.
func dialStack(ctx context.Context, s *stack.Stack, to tcpip.FullAddress) (guestConn, error) {
	var queue waiter.Queue
	endpoint, failure := s.NewEndpoint(tcp.ProtocolNumber, ipv4.ProtocolNumber, &queue)
	if failure != nil {
		return guestConn{}, errors.New(failure.String())
	}
	entry, writable := waiter.NewChannelEntry(waiter.WritableEvents)
	queue.EventRegister(&entry)
	defer queue.EventUnregister(&entry)
	failure = endpoint.Connect(to)
	if _, started := failure.(*tcpip.ErrConnectStarted); started {
		select {
		case <-writable:
			failure = endpoint.LastError()
		case <-ctx.Done():
			failure = &tcpip.ErrTimeout{}
		}
	}
	if failure != nil {
		endpoint.Close()
		return guestConn{}, errors.New(failure.String())
	}
	return newGuestConn(&queue, endpoint), nil
}
