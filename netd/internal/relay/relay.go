package relay

import (
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"quoll/netd/internal/names"
	"quoll/schemas/mux"
)

const (
	// maxPendingDials bounds the handshakes in progress. Past it, a SYN is dropped and the guest sends it again.
	maxPendingDials = 1024

	// maxConnections bounds what a guest can pin in netd. Past it, the guest gets a reset.
	maxConnections = 4096

	// keepAlive is how soon we ask whether a silent guest still has a connection. One that it has
	// half closed and then forgotten would otherwise last as long as the origin keeps it.
	keepAlive = time.Minute
)

// A Relay carries one guest's connections.
type Relay struct {
	Dialer *Dialer
	Book   *names.Book

	// Connections to the Intercepted origins go to Credd, which dials them through us.
	Intercepted []string
	Credd       *mux.Session

	slots chan struct{}
}

// Attach takes every connection and datagram that no socket of the stack's own is for.
func (r *Relay) Attach(s *stack.Stack) {
	r.slots = make(chan struct{}, maxConnections)
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(s, 0, maxPendingDials, r.forward).HandlePacket)
	s.SetTransportProtocolHandler(udp.ProtocolNumber, func(id stack.TransportEndpointID, _ *stack.PacketBuffer) bool {
		r.Dialer.Deny(r.target(id).String()+"/udp", "only TCP is carried")
		return false // The stack answers that the port is unreachable.
	})
}

func (r *Relay) target(id stack.TransportEndpointID) target {
	addr := netip.AddrFrom4(id.LocalAddress.As4())
	if name := r.Book.Name(addr); name != "" {
		return target{name: name, port: id.LocalPort}
	}
	return target{addr: addr, port: id.LocalPort}
}

// forward answers the guest's SYN only when the far side has answered ours, so a refusal is true.
func (r *Relay) forward(request *tcp.ForwarderRequest) {
	t := r.target(request.ID())
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	default:
		r.Dialer.Deny(t.String(), "too many connections")
		request.Complete(true)
		return
	}
	far, err := r.connect(t)
	if err != nil {
		request.Complete(true)
		return
	}
	defer far.Close()
	var queue waiter.Queue
	endpoint, failure := request.CreateEndpoint(&queue)
	if request.Complete(failure != nil); failure != nil {
		return
	}
	endpoint.SocketOptions().SetKeepAlive(true)
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(keepAlive))) // TCP has this option.
	near := gonet.NewTCPConn(&queue, endpoint)
	defer near.Close()
	if splice(near, far) != nil {
		endpoint.Abort() // A stream that was cut must not look complete, to either side.
		if socket, ok := far.(*net.TCPConn); ok {
			_ = socket.SetLinger(0)
		}
	}
}

func (r *Relay) connect(t target) (conn, error) {
	if names.MadeUp.Contains(t.addr) {
		r.Dialer.Deny(t.String(), "no name has this address; look the name up again")
		return nil, errDenied
	}
	if slices.Contains(r.Intercepted, t.String()) && r.Dialer.allows(t) {
		return r.intercept(t)
	}
	return r.Dialer.dial(t)
}

type conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// splice copies both ways, passing on each half close, until both have ended or one has failed.
func splice(a, b conn) error {
	done := make(chan error, 2)
	pump := func(to, from conn) {
		// The wrappers hide ReadFrom and WriteTo, which would reach for system calls that the jail lacks.
		_, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
		if err == nil {
			_ = to.CloseWrite() // If that side has gone, the other direction finds out.
		}
		done <- err
	}
	go pump(a, b)
	go pump(b, a)
	if err := <-done; err != nil {
		return err
	}
	return <-done
}
