//go:build darwin || brokered

package vm

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"quoll/schemas/handoff"
	"quoll/supervisor/internal/child"
)

const (
	// maxDials is above netd's own limits on dials and look-ups together. Past it, a dial fails.
	maxDials = 2048

	// maxWireRequests leaves room for vmmd's next request while its receipt for the last is on its way.
	maxWireRequests = 4

	// dialTimeout is longer than netd waits.
	dialTimeout = time.Minute
)

// A dialingBroker makes the connections that a connect filter would, for a host that has none.
// The build tag "brokered" puts it into a Linux build, to test it.
type dialingBroker struct {
	vm           *VM
	netdJail     jailHandler
	dials        semaphore
	wireRequests semaphore
}

func newBroker(v *VM) broker {
	return dialingBroker{
		vm:           v,
		netdJail:     jailHandler{child: child.New(v.plan, *v.program(netd)), vm: v},
		dials:        make(semaphore, maxDials),
		wireRequests: make(semaphore, maxWireRequests),
	}
}

// A semaphore bounds the requests that are being answered.
type semaphore chan struct{}

// tryGo starts work in the background if there is room. If not, the child's own deadline ends its wait.
func (s semaphore) tryGo(work func()) {
	select {
	case s <- struct{}{}:
		go func() {
			defer func() { <-s }()
			work()
		}()
	default:
	}
}

func (b dialingBroker) dial(request handoff.Dial) {
	b.dials.tryGo(func() {
		_ = b.answerDial(request) // If netd gets no answer, it gives up by itself.
	})
}

func (b dialingBroker) answerDial(request handoff.Dial) error {
	answer := handoff.Message{Which: handoff.MessageMsg_Which_dialed, Dialed: &handoff.Dialed{ID: request.ID}}
	socket, err := b.connect(request)
	if err != nil {
		errno, ok := errors.AsType[syscall.Errno](err)
		if !ok {
			errno = syscall.ETIMEDOUT
		}
		answer.Dialed.Errno = uint16(errno)
		return b.vm.ports.netd.send(answer, nil)
	}
	defer socket.Close()
	return b.vm.ports.netd.pass(answer, socket)
}

type dialedSocket interface {
	io.Closer
	syscall.Conn
}

func (b dialingBroker) connect(request handoff.Dial) (dialedSocket, error) {
	dst, err := netip.ParseAddrPort(request.Address)
	if err != nil || dst.Addr().Zone() != "" {
		return nil, syscall.EINVAL
	}
	dst = netip.AddrPortFrom(dst.Addr().Unmap(), dst.Port())
	if !b.netdJail.Permits(dst, request.UDP) {
		b.netdJail.Refused(dst.String())
		return nil, syscall.EACCES
	}
	ctx, cancel := context.WithTimeout(b.vm.ending, dialTimeout)
	defer cancel()
	var dialer net.Dialer
	if request.UDP {
		return dialer.DialUDP(ctx, "udp", netip.AddrPort{}, dst)
	}
	return dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, dst)
}

func (b dialingBroker) giveFilesWire() {
	b.wireRequests.tryGo(func() {
		_ = b.answerFilesWire() // If this fails, vmmd has gone.
	})
}

// answerFilesWire answers only a vmmd that is the hypervisor too. That gets the wire once for each run of fsd.
func (b dialingBroker) answerFilesWire() error {
	if b.vm.program(hypervisor) != nil {
		return nil
	}
	answer := handoff.Message{Which: handoff.MessageMsg_Which_filesWire}
	wire := b.vm.sockets.take(hypervisor, func(e edge) bool { return e.name == "files" })
	if wire == nil {
		return b.vm.clients.send(answer, nil)
	}
	defer wire.Close()
	return b.vm.clients.pass(answer, wire)
}
