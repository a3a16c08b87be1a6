package relay

import (
	"context"
	"errors"
	"io"
	"sync"
	"syscall"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"quoll/netd/internal/names"
)

const (
	// maxExchanges bounds the pairs of UDP ports that we remember. Past it, the longest idle is forgotten.
	maxExchanges = 1024

	// exchangeIdle is how long one is remembered without a datagram, as in a router.
	exchangeIdle = 3 * time.Minute
)

// exchanges stands in for the closing that UDP lacks. The zero value is empty.
type exchanges struct {
	mu   sync.Mutex
	used map[*exchange]time.Time
}

type exchange struct {
	all  *exchanges
	end  func()
	idle *time.Timer
}

// start has end called when the exchange is to be forgotten. It must be closed.
func (x *exchanges) start(end func()) *exchange {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.used == nil {
		x.used = map[*exchange]time.Time{}
	}
	if len(x.used) == maxExchanges {
		var oldest *exchange
		var since time.Time
		for e, used := range x.used {
			if oldest == nil || used.Before(since) {
				oldest, since = e, used
			}
		}
		delete(x.used, oldest)
		oldest.end()
	}
	e := &exchange{x, end, time.AfterFunc(exchangeIdle, end)}
	x.used[e] = time.Now()
	return e
}

func (e *exchange) touch() {
	e.all.mu.Lock()
	defer e.all.mu.Unlock()
	if _, remembered := e.all.used[e]; remembered {
		e.all.used[e] = time.Now()
		e.idle.Reset(exchangeIdle)
	}
}

func (e *exchange) close() {
	e.all.mu.Lock()
	defer e.all.mu.Unlock()
	delete(e.all.used, e)
	e.idle.Stop()
}

// forwardDatagram takes the first of an exchange. If it returns false, the stack answers that the port is unreachable.
func (r *Relay) forwardDatagram(id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
	t := r.target(id)
	t.udp = true
	if names.MadeUp.Contains(t.addr) {
		r.Dialer.Deny(t.String(), string(errNoName))
		return false
	} else if !t.allowedBy(r.Dialer.Grants.Policy()) {
		r.Dialer.Deny(t.String(), string(errNoGrant))
		return false
	}
	var queue waiter.Queue
	endpoint, err := udp.NewForwarderRequest(r.stack, id, packet).CreateEndpoint(&queue)
	if err != nil {
		return false
	}
	near := guestDatagrams{gonet.NewUDPConn(&queue, endpoint), guestSocket{endpoint, &queue}}
	go r.carryExchange(near, r.Dialer.Grants.open(t))
	return true
}

func (r *Relay) carryExchange(near guestDatagrams, f *flow) {
	h := r.hold(f.String(), f.shed)
	defer r.release(h)
	defer near.Close()
	defer f.close()
	e := r.exchanges.start(func() { f.cancel(nil) })
	defer e.close()
	far, err := r.Dialer.dial(f)
	if err != nil {
		return
	}
	defer context.AfterFunc(f, func() { _ = far.Close() })()
	go func() { f.cancel(e.carry(&h.outward, far.Conn, near)) }()
	f.cancel(e.carry(&h.inward, near, far.Conn))
}

// carry returns the first error, such as a port that is closed. That ends the exchange, and the next datagram starts another.
func (e *exchange) carry(p *pump, to io.Writer, from io.Reader) error {
	_, isSocket := from.(syscall.Conn)
	for {
		datagram, err := p.nextPiece(from, takeLargeBuffer)
		isEmpty := isSocket && errors.Is(err, io.EOF)
		if isEmpty || err == nil && datagram != nil {
			_, err = to.Write(datagram)
			p.gave(len(datagram))
			e.touch()
		}
		returnBuffer(datagram)
		if err != nil {
			return err
		}
	}
}
