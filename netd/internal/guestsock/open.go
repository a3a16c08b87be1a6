package guestsock

import (
	"context"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"
)

// Dial connects to the guest. It is gonet's dial, but keeps hold of the endpoint, without which there is no reset.
func Dial(ctx context.Context, s *stack.Stack, to tcpip.FullAddress) (Conn, error) {
	var queue waiter.Queue
	endpoint, failure := s.NewEndpoint(tcp.ProtocolNumber, ipv4.ProtocolNumber, &queue)
	if failure != nil {
		return Conn{}, asError(failure)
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
		return Conn{}, asError(failure)
	}
	return NewConn(&queue, endpoint), nil
}

// ListenTCP lets backlog connections wait, and gives each a buffer of that size in each direction.
func ListenTCP(s *stack.Stack, at tcpip.FullAddress, backlog int, bufferSize int64) (*gonet.TCPListener, error) {
	var queue waiter.Queue
	endpoint, failure := s.NewEndpoint(tcp.ProtocolNumber, ipv4.ProtocolNumber, &queue)
	if failure != nil {
		return nil, asError(failure)
	}
	endpoint.SocketOptions().SetReceiveBufferSize(bufferSize, true)
	endpoint.SocketOptions().SetSendBufferSize(bufferSize, true)
	if failure := endpoint.Bind(at); failure != nil {
		return nil, asError(failure)
	}
	if failure := endpoint.Listen(backlog); failure != nil {
		return nil, asError(failure)
	}
	return gonet.NewTCPListener(s, &queue, endpoint), nil
}

// ListenUDP lets so many bytes of datagrams wait.
func ListenUDP(s *stack.Stack, at tcpip.FullAddress, bufferSize int64) (*gonet.UDPConn, error) {
	var queue waiter.Queue
	endpoint, failure := s.NewEndpoint(udp.ProtocolNumber, ipv4.ProtocolNumber, &queue)
	if failure != nil {
		return nil, asError(failure)
	}
	endpoint.SocketOptions().SetReceiveBufferSize(bufferSize, true)
	if failure := endpoint.Bind(at); failure != nil {
		return nil, asError(failure)
	}
	return gonet.NewUDPConn(&queue, endpoint), nil
}
