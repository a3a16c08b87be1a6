package relay

import (
	"context"
	"io"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"quoll/netd/internal/names"
	"quoll/schemas/agent"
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
	near, f := gonet.NewUDPConn(&queue, endpoint), r.Dialer.Grants.open(t)
	e := r.exchanges.start(func() { f.cancel(nil) })
	go func() {
		defer near.Close()
		defer e.close()
		defer f.close()
		far, err := r.Dialer.dial(f)
		if err != nil {
			return
		}
		go e.pump(far, near, agent.SendMTU, f.cancel)
		go e.pump(near, far, agent.MaxDatagram, f.cancel)
		<-f.Done()
	}()
	return true
}

// pump ends the exchange at the first error, such as a port that is closed. The next datagram starts another.
func (e *exchange) pump(to io.Writer, from io.Reader, size int, fail context.CancelCauseFunc) {
	for datagram := make([]byte, size); ; e.touch() {
		n, err := from.Read(datagram)
		if err == nil {
			_, err = to.Write(datagram[:n])
		}
		if err != nil {
			fail(err)
			return
		}
	}
}
