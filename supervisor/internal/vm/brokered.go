//go:build darwin || brokered

package vm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"quoll/schemas/handoff"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/child"
)

const (
	// maxDials is above netd's own limits on dials and look-ups together. Past it, a dial fails.
	maxDials = 2048
	// maxWireRequests leaves room for the next, while vmmd's receipt for one is on its way.
	maxWireRequests = 4
	// dialTimeout is longer than netd waits.
	dialTimeout = time.Minute
)

func init() { startBroker = (*VM).broker }

// broker makes the connections that a connect filter would, for a host that has none.
// The tag "brokered" builds it on Linux, to test it.
func (v *VM) broker() broker {
	program := v.plan.Programs[slices.IndexFunc(v.plan.Programs, func(p plan.Program) bool { return p.Role == netd })]
	w := warden{child.New(v.plan, program), v}
	dials, wires := make(slots, maxDials), make(slots, maxWireRequests)
	return broker{
		dial:      func(request handoff.Dial) { dials.try(func() { w.dial(request) }) },
		filesWire: func() { wires.try(v.giveFilesWire) },
	}
}

// slots bound the requests that are being answered.
type slots chan struct{}

// try starts work if a slot is free. Otherwise the child's own deadline ends its wait.
func (s slots) try(work func()) {
	select {
	case s <- struct{}{}:
		go func() {
			defer func() { <-s }()
			work()
		}()
	default:
	}
}

// dial ignores a failure to answer, after which netd gives up.
func (w warden) dial(request handoff.Dial) {
	answer := handoff.Message{Which: handoff.MessageMsg_Which_dialed, Dialed: &handoff.Dialed{ID: request.ID}}
	socket, err := w.connect(request)
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		answer.Dialed.Errno = uint16(cmp.Or(errno, syscall.ETIMEDOUT))
		_ = w.vm.ports.link.send(answer, nil)
		return
	}
	defer socket.Close()
	_ = w.vm.ports.link.pass(answer, socket)
}

type dialedSocket interface {
	io.Closer
	syscall.Conn
}

func (w warden) connect(request handoff.Dial) (dialedSocket, error) {
	to, err := netip.ParseAddrPort(request.Address)
	if err != nil || to.Addr().Zone() != "" {
		return nil, syscall.EINVAL
	}
	to = netip.AddrPortFrom(to.Addr().Unmap(), to.Port())
	if !w.Permits(to, request.UDP) {
		w.Refused(to.String())
		return nil, syscall.EACCES
	}
	ctx, cancel := context.WithTimeout(w.vm.ending, dialTimeout)
	defer cancel()
	if request.UDP {
		return new(net.Dialer).DialUDP(ctx, "udp", netip.AddrPort{}, to)
	}
	return new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, to)
}

// giveFilesWire answers a vmmd that is the hypervisor too. It gets the wire once for each fsd.
func (v *VM) giveFilesWire() {
	if slices.ContainsFunc(v.plan.Programs, func(p plan.Program) bool { return p.Role == hypervisor }) {
		return
	}
	answer := handoff.Message{Which: handoff.MessageMsg_Which_filesWire}
	wire := v.wiring.take(hypervisor, func(l link) bool { return l.name == "files" })
	if wire == nil {
		_ = v.clients.send(answer, nil) // If it fails, vmmd has gone.
		return
	}
	defer wire.Close()
	_ = v.clients.pass(answer, wire)
}
