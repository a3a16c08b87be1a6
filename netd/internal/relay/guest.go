package relay

import (
	"context"
	"errors"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

// keepAlive is how soon we ask whether a silent guest still has a connection. One that it has
// half closed and then forgotten would otherwise last as long as the origin keeps it.
const keepAlive = time.Minute

// A guestConn is a connection that ends in the guest.
type guestConn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
}

func newGuestConn(queue *waiter.Queue, endpoint tcpip.Endpoint) guestConn {
	endpoint.SocketOptions().SetKeepAlive(true)
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(keepAlive))) // TCP has this option.
	return guestConn{gonet.NewTCPConn(queue, endpoint), endpoint}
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
