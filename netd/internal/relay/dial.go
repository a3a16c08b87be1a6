// Package relay decides the guest's connections, and carries those that are granted.
package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"quoll/policies/grant"
	"quoll/schemas/control"
)

const (
	// dialTimeout bounds a look-up and all the attempts that follow it.
	dialTimeout = 30 * time.Second

	// attemptTimeout bounds each attempt but the last, so that one dead address does not use it all.
	attemptTimeout = 5 * time.Second

	// A program asks for a name twice, for IPv4 and for IPv6. The same denial within this time is one.
	denialEcho = time.Second
)

// A target is where the guest wants to go: a name or an address, never both.
type target struct {
	name string
	addr netip.Addr
	port uint16
}

func (t target) String() string {
	if t.name == "" {
		return netip.AddrPortFrom(t.addr, t.port).String()
	}
	return net.JoinHostPort(t.name, strconv.Itoa(int(t.port)))
}

// A Dialer reaches what a policy grants.
type Dialer struct {
	Policy grant.Policy
	LookUp func(ctx context.Context, name string) ([]netip.Addr, error)
	Record func(control.Event)

	mu         sync.Mutex
	lastDenial control.Event
	lastDenied time.Time
}

// Deny journals a refusal.
func (d *Dialer) Deny(target, reason string) {
	event := control.Event{Kind: control.EventDeny, Target: target, Reason: reason}
	d.mu.Lock()
	echo := event == d.lastDenial && time.Since(d.lastDenied) < denialEcho
	if !echo {
		d.lastDenial, d.lastDenied = event, time.Now()
	}
	d.mu.Unlock()
	if !echo {
		d.Record(event)
	}
}

func (d *Dialer) allows(t target) bool {
	if t.name == "" {
		return d.Policy.AllowsAddress(netip.AddrPortFrom(t.addr, t.port))
	}
	return d.Policy.AllowsName(t.name, t.port)
}

var errDenied = errors.New("not allowed")

// dial decides, connects, and journals the outcome.
func (d *Dialer) dial(t target) (*net.TCPConn, error) {
	if !d.allows(t) {
		d.Deny(t.String(), control.ReasonNoGrant)
		return nil, errDenied
	}
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	addrs, err := d.addresses(ctx, t)
	if errors.Is(err, errDenied) {
		d.Deny(t.String(), err.Error())
		return nil, err
	}
	var conn net.Conn
	for i, addr := range addrs {
		var dialer net.Dialer
		if i < len(addrs)-1 {
			dialer.Timeout = attemptTimeout
		}
		// addr is the address that was approved. Dial exactly this: a second look-up could differ.
		// Not DialTCP, which binds first.
		if conn, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(addr, t.port).String()); err == nil {
			break
		}
	}
	event := control.Event{Kind: control.EventConnect, Target: t.String()}
	if err != nil {
		event.Reason = err.Error()
	}
	d.Record(event)
	socket, _ := conn.(*net.TCPConn)
	return socket, err
}

// addresses returns where a granted target may lead.
func (d *Dialer) addresses(ctx context.Context, t target) ([]netip.Addr, error) {
	if t.name == "" {
		return []netip.Addr{t.addr}, nil
	}
	if pinned := d.Policy.Pinned(t.name, t.port); len(pinned) > 0 {
		return pinned, nil
	}
	answers, err := d.LookUp(ctx, t.name)
	if err != nil {
		return nil, err
	}
	var allowed []netip.Addr
	for _, addr := range answers {
		if d.Policy.AllowsAnswer(netip.AddrPortFrom(addr, t.port)) {
			allowed = append(allowed, addr)
		}
	}
	if len(allowed) == 0 {
		return nil, fmt.Errorf("%w: it leads to %s, which is not a public address; --resolve can pin a name to one that is not", errDenied, answers[0])
	}
	return allowed, nil
}
