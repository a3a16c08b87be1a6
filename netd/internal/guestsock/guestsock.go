// Package guestsock has netstack's sockets whose peer is the guest. It adds what gonet hides: a reset, the sizes of
// buffers, and waiting without a goroutine. It decides nothing. The guest may stall or abandon any socket.
package guestsock

import (
	"bytes"
	"errors"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

// keepAlive is how soon we ask whether a silent guest still has a connection. One that it has half closed and then
// forgotten would otherwise last as long as the origin keeps it.
const keepAlive = time.Minute

// The events after which a read, or a write, does not block.
const (
	Readable = waiter.ReadableEvents | waiter.EventErr | waiter.EventHUp
	Writable = waiter.WritableEvents | waiter.EventErr | waiter.EventHUp
)

// A socket is what a Conn and Datagrams have in common.
type socket struct {
	endpoint tcpip.Endpoint
	queue    *waiter.Queue
}

// Ready reports whether one of the events has happened.
func (s socket) Ready(events waiter.EventMask) bool { return s.endpoint.Readiness(events) != 0 }

// Await returns when one of the events has happened.
func (s socket) Await(events waiter.EventMask) {
	if s.Ready(events) {
		return
	}
	entry, changed := waiter.NewChannelEntry(events)
	s.queue.EventRegister(&entry)
	defer s.queue.EventUnregister(&entry)
	if !s.Ready(events) {
		<-changed
	}
}

// WhenReady calls resume once, on a new goroutine, when one of the events has happened. Until then it uses none.
func (s socket) WhenReady(events waiter.EventMask, resume func()) {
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
	if s.Ready(events) {
		wake(events)
	}
}

// Datagrams are those between one port of the guest's and one outside.
type Datagrams struct {
	*gonet.UDPConn
	socket
}

// NewDatagrams takes a connected UDP endpoint.
func NewDatagrams(queue *waiter.Queue, endpoint tcpip.Endpoint) Datagrams {
	return Datagrams{gonet.NewUDPConn(queue, endpoint), socket{endpoint, queue}}
}

// A Conn is a TCP connection that ends in the guest.
type Conn struct {
	*gonet.TCPConn
	socket
}

// NewConn takes a connected TCP endpoint.
func NewConn(queue *waiter.Queue, endpoint tcpip.Endpoint) Conn {
	conn := Conn{gonet.NewTCPConn(queue, endpoint), socket{endpoint, queue}}
	endpoint.SocketOptions().SetKeepAlive(true)
	conn.SetKeepAlive(keepAlive)
	return conn
}

// SetKeepAlive says after how much silence the guest is asked whether it still has the connection.
func (c Conn) SetKeepAlive(idle time.Duration) {
	_ = c.endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(idle))) // It cannot fail: TCP has this option.
}

// SetSendBuffer bounds what netstack holds on its way to the guest.
func (c Conn) SetSendBuffer(size int64) { c.endpoint.SocketOptions().SetSendBufferSize(size, true) }

// SetReceiveBuffer bounds what netstack holds on its way from the guest.
func (c Conn) SetReceiveBuffer(size int64) {
	c.endpoint.SocketOptions().SetReceiveBufferSize(size, true)
}

// Abort sends the guest a reset, and discards what it has not taken.
func (c Conn) Abort() { c.endpoint.Abort() }

// TryWrite writes as much as there is room for, and never blocks.
func (c Conn) TryWrite(p []byte) (int, error) {
	n, failure := c.endpoint.Write(bytes.NewReader(p), tcpip.WriteOptions{})
	if _, full := failure.(*tcpip.ErrWouldBlock); failure != nil && !full {
		return 0, asError(failure)
	}
	return int(n), nil
}

// OnReset calls a function, perhaps more than once, when the connection has been reset. It must not block.
func (c Conn) OnReset(call func()) {
	check := func(waiter.EventMask) {
		if tcp.EndpointState(c.endpoint.State()) == tcp.StateError {
			call()
		}
	}
	c.queue.EventRegister(new(waiter.NewFunctionEntry(waiter.EventErr, check)))
	check(waiter.EventErr)
}

// asError converts one of netstack's errors, which are not Go's.
func asError(failure tcpip.Error) error { return errors.New(failure.String()) }
