package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"quoll/internal/ipc/mux"
	"quoll/internal/membudget"
	"quoll/internal/policy/grant"
	"quoll/netd/internal/claim"
	"quoll/netd/internal/names"
	"quoll/schemas/settings"
)

const (
	// maxPendingDials bounds the handshakes in progress. Past it, a SYN is dropped and the guest sends it again.
	maxPendingDials = 1024

	// maxConnections bounds what a guest, and those who connect to it, can pin in netd. Past it, they get a reset.
	maxConnections = 4096

	// maxResets bounds the refusals that wait for a guest that takes no frames. Past it, a SYN gets no answer.
	maxResets = 256

	// forbidTime is how long a client that is refused has to send its request and read the answer.
	forbidTime = 5 * time.Second
)

// A Relay carries one guest's traffic.
type Relay struct {
	Dialer *Dialer
	Book   *names.Book

	Questions Questions

	Credd *mux.Session

	// Budget is the process's, and calls Shed. It may be nil.
	Budget *membudget.Budget

	routes    atomic.Pointer[Routes]
	stack     *stack.Stack
	slots     chan struct{}
	resets    chan struct{}
	exchanges exchanges
	holders   holders
}

// Routes are the settings that can change, beside the grants.
type Routes struct {
	// Connections to the Intercepted origins go to credd, which dials them through us.
	Intercepted []string

	// Ruled are the names whose requests must all go through credd.
	Ruled []string

	// Ports are the published ones, by number.
	Ports []settings.Port
}

// Set returns once nothing more can leave by a flow that would now be refused, or would now go through credd.
func (r *Relay) Set(policy grant.Policy, routes Routes) {
	r.routes.Store(&routes)
	r.Dialer.Grants.Set(policy)
}

// unlisted reports whether a list of the routes lacks an item. If so, the flow lasts only while it does.
func (r *Relay) unlisted(f *flow, item string, list func(*Routes) []string) bool {
	return f.require(func(grant.Policy) bool { return !slices.Contains(list(r.routes.Load()), item) })
}

// Attach takes every connection and datagram that no socket of the stack's own is for.
func (r *Relay) Attach(s *stack.Stack) {
	r.stack, r.slots, r.resets = s, make(chan struct{}, maxConnections), make(chan struct{}, maxResets)
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(s, 0, maxPendingDials, r.forward).HandlePacket)
	s.SetTransportProtocolHandler(udp.ProtocolNumber, r.forwardDatagram)
}

func (r *Relay) target(id stack.TransportEndpointID) target {
	addr, _ := netip.AddrFromSlice(id.LocalAddress.AsSlice()) // It has 4 bytes or 16.
	if name := r.Book.Name(addr); name != "" {
		return target{name: name, port: id.LocalPort}
	}
	return target{addr: addr, port: id.LocalPort}
}

// takeSlot journals the refusal if there is none.
func (r *Relay) takeSlot(target string) bool {
	select {
	case r.slots <- struct{}{}:
		return true
	default:
		r.Dialer.Deny(target, "too many connections")
		return false
	}
}

// forward answers the guest's SYN only when the far side has answered ours, so a refusal is true.
// A denial on port 80 is the exception, since there it can be explained.
func (r *Relay) forward(request *tcp.ForwarderRequest) {
	t := r.target(request.ID())
	if !r.takeSlot(t.String()) {
		r.refuse(request)
		return
	}
	f := r.Dialer.Grants.open(t)
	h := r.hold(t.String(), f.shed)
	release := func() {
		f.close()
		r.release(h)
		<-r.slots
	}
	far, err := r.askAndConnect(f)
	reason, denied := errors.AsType[denial](err)
	if err != nil && (!denied || t.port != 80) {
		r.refuse(request)
		release()
		return
	}
	var queue waiter.Queue
	endpoint, failure := request.CreateEndpoint(&queue)
	request.Complete(failure != nil)
	if failure != nil {
		release()
		return
	}
	near := newGuestConn(&queue, endpoint)
	h.fit(near, len(r.slots))
	stopAbort := context.AfterFunc(f, endpoint.Abort)
	finish := func(err error) {
		r.answerRefusal(near, f.target, err)
		stopAbort()
		_ = near.Close()
		release()
	}
	if denied {
		_ = near.SetDeadline(time.Now().Add(forbidTime))
		_, _ = near.Read(make([]byte, 1)) // Some clients drop an answer that comes before their request.
		forbid(near, t, string(reason))
		finish(nil)
		return
	}
	h.splice(near, far.Conn, r.check(f, far, near, &h.outward), finish)
}

// answerRefusal does nothing for another error.
func (r *Relay) answerRefusal(near guestConn, t target, err error) {
	refusal, refused := errors.AsType[*claim.Refusal](err)
	if !refused {
		return
	}
	r.Dialer.Deny(t.String(), refusal.Reason)
	if refusal.Plain {
		forbid(near, t, refusal.Reason)
	} else {
		near.endpoint.Abort()
	}
}

func (r *Relay) refuse(request *tcp.ForwarderRequest) {
	select {
	case r.resets <- struct{}{}:
		request.Complete(true)
		<-r.resets
	default:
		request.Complete(false)
	}
}

func (r *Relay) connect(f *flow) (route, error) {
	if !r.unlisted(f, f.String(), func(r *Routes) []string { return r.Intercepted }) && f.require(f.allowedBy) {
		return r.intercept(f)
	}
	return r.Dialer.dial(f)
}

// check returns what copies the guest's bytes. It reads those to a name, unless the name is the
// host's loopback or the guest may claim any public name on that port.
func (r *Relay) check(f *flow, far route, near guestConn, p *pump) copier {
	c := claim.Check{Name: f.host(), MustClaim: f.name != "" && (f.port == 80 || f.port == 443), Forward: far.forward}
	// Each port of the host's is another server.
	if f.name != grant.HostName && !r.unlisted(f, f.name, func(r *Routes) []string { return r.Ruled }) {
		c.NoPlain = "this host has HTTP rules, so it is reached only over HTTPS"
	}
	switch {
	case c.Forward != nil || c.NoPlain != "":
	case f.name == "" || f.name == grant.HostName,
		far.anywhere && f.require(func(p grant.Policy) bool { return p.AllowsPublic(f.port) }):
		return p.copyAll
	}
	c.Await = func() {
		near.await(readable)
		p.budget.Wait(p.evicted)
	}
	return func(to io.Writer, from io.Reader) error {
		c.Rest = func(io.Writer, io.Reader) error { return p.copyAll(to, from) }
		return c.Copy(counted{pump: p, writer: to}, counted{pump: p, reader: from})
	}
}

// forbid lets the client finish its request, since a reset could overtake the answer.
func forbid(near guestConn, t target, reason string) {
	text := fmt.Sprintf("quoll: blocked %s: %s", t, reason)
	if reason == string(errNoGrant) {
		text += fmt.Sprintf("\nhint: whoever runs this VM can allow it with --allow %s, or with `quoll allow`", t)
	}
	_ = near.SetDeadline(time.Now().Add(forbidTime))
	if claim.Forbid(near, text) == nil && near.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, near)
	}
}
