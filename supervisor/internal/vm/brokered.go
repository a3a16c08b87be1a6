//go:build darwin || brokered

package vm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"quoll/schemas/broker"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/child"
)

const (
	// maxDials is above netd's own limits on dials and look-ups together. Past it, a dial fails.
	maxDials = 2048
	// dialTimeout is longer than netd waits.
	dialTimeout = time.Minute
)

func init() { startBroker = (*VM).broker }

// broker makes the connections that a connect filter would, for a host that has none. It returns
// what takes netd's requests, which never waits. The tag "brokered" builds it on Linux, to test it.
func (v *VM) broker() (dial func([]byte)) {
	// macOS bounds a datagram by these, and starts them at a few KiB.
	_, _ = v.ports.link.SetReadBuffer(1<<20), v.ports.link.SetWriteBuffer(1<<18)
	go v.rewire()
	program := v.plan.Programs[slices.IndexFunc(v.plan.Programs, func(p plan.Program) bool { return p.Role == netd })]
	w, slots := warden{child.New(v.plan, program), v}, make(chan struct{}, maxDials)
	return func(message []byte) {
		request, ok := broker.Decode[broker.Dial](message)
		if !ok {
			return
		}
		select {
		case slots <- struct{}{}:
			go func() {
				defer func() { <-slots }()
				w.dial(request)
			}()
		default: // netd's own deadline ends its wait.
		}
	}
}

func (w warden) dial(request broker.Dial) {
	answer, rights := broker.Answer{Label: broker.DialLabel, ID: request.ID}, []byte(nil)
	socket, err := w.connect(request)
	if err == nil {
		defer socket.Close()
		rights = syscall.UnixRights(int(socket.Fd()))
	} else {
		errno, _ := errors.AsType[syscall.Errno](err)
		answer.Errno = uint16(cmp.Or(errno, syscall.ETIMEDOUT))
	}
	_, _, _ = w.vm.ports.link.WriteMsgUnix(broker.Encode(answer), rights, nil) // If it is lost, netd gives up.
}

func (w warden) connect(request broker.Dial) (*os.File, error) {
	to := request.To()
	if !w.Permits(to, request.UDP) {
		w.Refused(to.String())
		return nil, syscall.EACCES
	}
	ctx, cancel := context.WithTimeout(w.vm.ending, dialTimeout)
	defer cancel()
	if request.UDP {
		return detach(new(net.Dialer).DialUDP(ctx, "udp", netip.AddrPort{}, to))
	}
	return detach(new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, to))
}

func detach[C interface {
	io.Closer
	File() (*os.File, error)
}](conn C, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.File()
}

// rewire gives the file wire to a vmmd that is the hypervisor too, once for each fsd.
func (v *VM) rewire() {
	hosted := !slices.ContainsFunc(v.plan.Programs, func(p plan.Program) bool { return p.Role == hypervisor })
	for label := []byte{0}; hosted; {
		if _, err := v.clients.Read(label); err != nil {
			return
		}
		var rights []byte
		wire := v.wiring.take(hypervisor, func(l link) bool { return l.name == "files" })
		if wire != nil {
			rights = syscall.UnixRights(int(wire.Fd()))
		}
		_ = v.clients.SetWriteDeadline(time.Now().Add(clientTimeout))
		_, _, _ = v.clients.WriteMsgUnix([]byte{broker.WireLabel}, rights, nil) // Then vmmd has gone.
		_ = wire.Close()
	}
}
