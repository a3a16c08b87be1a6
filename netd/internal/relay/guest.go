package relay

import (
	"context"
	"errors"
	"io"
	"sync"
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
const keepAlive = time.Minute

// A guestConn is a connection that ends in the guest.
type guestConn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
	queue    *waiter.Queue
	// rests says that it is one of many, and keeps no goroutine waiting for the guest to send.
	rests bool
}

// resting is the error of a read that would have had to wait.
type resting struct{ guestConn }

func (resting) Error() string { return "the guest has nothing to send" }

const readable = waiter.ReadableEvents | waiter.EventErr | waiter.EventHUp

// whenReadable calls resume once, on a goroutine of its own.
func (c guestConn) whenReadable(resume func()) {
	var entry waiter.Entry
	wake := sync.OnceFunc(func() {
		go func() {
			c.queue.EventUnregister(&entry)
			resume()
		}()
	})
	entry = waiter.NewFunctionEntry(readable, func(waiter.EventMask) { wake() })
	if c.queue.EventRegister(&entry); c.endpoint.Readiness(readable) != 0 {
		wake()
	}
}

// wakeful returns a side whose reads always wait.
func wakeful(side io.Reader) io.Reader {
	if c, ok := side.(guestConn); ok {
		c.rests = false
		return c
	}
	return side
}

// nextPiece takes a buffer only once there is something to read.
func (c guestConn) nextPiece() ([]byte, error) {
	if c.endpoint.Readiness(readable) == 0 {
		if c.rests {
			return nil, resting{c}
		}
		entry, ready := waiter.NewChannelEntry(readable)
		if c.queue.EventRegister(&entry); c.endpoint.Readiness(readable) == 0 {
			<-ready
		}
		c.queue.EventUnregister(&entry)
	}
	buffer := takeBuffer()
	n, err := c.Read(buffer)
	return buffer[:n], err
}

// fit suits the connection to the number of others.
func (c *guestConn) fit(others int) {
	c.rests = others >= crowd
	if size := windowFor(others); size < nic.MaxBuffer {
		c.endpoint.SocketOptions().SetSendBufferSize(size, true)
		c.endpoint.SocketOptions().SetReceiveBufferSize(size, true)
	}
}

func newGuestConn(queue *waiter.Queue, endpoint tcpip.Endpoint) guestConn {
	endpoint.SocketOptions().SetKeepAlive(true)
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(keepAlive))) // TCP has this option.
	return guestConn{gonet.NewTCPConn(queue, endpoint), endpoint, queue, false}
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
