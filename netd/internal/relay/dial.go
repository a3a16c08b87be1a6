package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"quoll/internal/audit"
	"quoll/internal/policy/address"
	"quoll/internal/policy/grant"
	"quoll/netd/internal/claim"
	"quoll/netd/internal/names"
	"quoll/netd/internal/proxy"
)

const (
	// DialTimeout bounds the look-ups for a connection and all the attempts that follow them.
	DialTimeout = 30 * time.Second

	// proxyLookUp is how long we wait to learn whether a name that a proxy will resolve is private.
	// Behind some proxies no name resolves.
	proxyLookUp = 2 * time.Second

	// A program asks for a name twice, for IPv4 and for IPv6. The same denial within this time is one.
	denialEcho = time.Second
)

// A Dialer reaches what the grants allow.
type Dialer struct {
	Grants  *Grants
	Proxies *proxy.Chooser
	Connect proxy.Dial
	LookUp  func(ctx context.Context, name string, family names.Family) ([]netip.Addr, error)
	Record  func(audit.Event)
	Timeout time.Duration

	mu         sync.Mutex
	lastDenial audit.Event
	lastDenied time.Time
}

// Connect dials exactly that address, through the supervisor. Not DialTCP, which binds first.
func Connect(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, to.String())
}

// A denial is a refusal of ours, as against a failure of the network's.
type denial string

func (d denial) Error() string { return string(d) }

const (
	errNoGrant denial = audit.ReasonNoGrant
	errNoName  denial = "no name has this address; look the name up again"
)

// Deny journals a refusal.
func (d *Dialer) Deny(target, reason string) {
	event := audit.Event{Kind: audit.EventDeny, Target: target, Reason: reason}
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

// A route is a connection towards an origin.
type route struct {
	net.Conn

	// anywhere says that the guest could have come here without naming the origin, if all is public.
	anywhere bool

	// forward is set if the connection ends at a proxy that wants requests.
	forward *claim.Forward
}

// dial decides, connects, and journals the outcome. The flow closes the connection.
func (d *Dialer) dial(f *flow) (r route, err error) {
	ctx, cancel := context.WithTimeout(f, d.Timeout)
	defer cancel()
	if r, err = d.route(ctx, f); err == nil {
		err = f.adopt(r.Conn)
	}
	if reason, denied := errors.AsType[denial](err); denied {
		d.Deny(f.String(), string(reason))
		return route{}, err
	}
	event := audit.Event{Kind: audit.EventConnect, Target: f.String()}
	if err != nil {
		event.Reason = err.Error()
	}
	d.Record(event)
	return r, err
}

func (d *Dialer) route(ctx context.Context, f *flow) (route, error) {
	if names.MadeUp.Contains(f.addr) {
		return route{}, errNoName
	} else if !f.require(f.allowedBy) {
		return route{}, errNoGrant
	}
	via := d.Proxies.For(f.host(), f.port)
	chosen := d.Grants.Policy().Pinned(f.name, f.port)
	if f.name == "" {
		chosen = []netip.Addr{f.addr}
	}
	switch {
	case len(chosen) > 0:
		return tryEach(ctx, d.Timeout, chosen, func(ctx context.Context, addr netip.Addr) (route, error) {
			if via != nil && d.Proxies.For(addr.String(), f.port) != nil {
				return tunnel(ctx, via, target{addr: addr, port: f.port, udp: f.udp}, f.name == "")
			}
			return d.direct(ctx, f, addr)
		})
	case via != nil:
		if err := d.vet(ctx, f); err != nil {
			return route{}, err
		}
		r, err := tunnel(ctx, via, f.target, true)
		r.anywhere = true
		return r, err
	}
	return d.resolve(ctx, f)
}

// resolve tries a name's addresses of one family, and then those of the other.
func (d *Dialer) resolve(ctx context.Context, f *flow) (route, error) {
	var failure, refusal error
	for _, family := range names.Families {
		addrs, err := d.LookUp(ctx, f.name, family)
		if err != nil {
			return route{}, cmp.Or(failure, refusal, fmt.Errorf("looking up %s: %w", f.name, err))
		}
		r, err := tryEach(ctx, d.Timeout/2, addrs, func(ctx context.Context, addr netip.Addr) (route, error) {
			if err := d.vetAnswer(ctx, f, addr); err != nil {
				return route{}, err
			}
			// addr is the address that was approved. Dial exactly this: a second look-up could differ.
			r, err := d.direct(ctx, f, addr)
			r.anywhere = true
			return r, err
		})
		if _, denied := errors.AsType[denial](err); denied {
			refusal = cmp.Or(refusal, err)
		} else if failure = cmp.Or(failure, err); r.Conn != nil {
			return r, nil
		}
	}
	return route{}, cmp.Or(failure, refusal, fmt.Errorf("%s has no address", f.name))
}

// vetAnswer judges an address that the host's resolver gave for the flow's name.
func (d *Dialer) vetAnswer(ctx context.Context, f *flow, addr netip.Addr) error {
	if address.InVPNRange(addr) && d.vpnAnswers(ctx) {
		return nil
	}
	if f.require(func(p grant.Policy) bool { return f.under(p).AllowsAnswer(netip.AddrPortFrom(addr, f.port)) }) {
		return nil
	}
	return denial(fmt.Sprintf("it leads to %s, which is not a public address; --resolve can pin a name to one that is not", addr))
}

// vpnAnswers reports whether a VPN is making up an address for every name. Otherwise that range is some private network's.
func (d *Dialer) vpnAnswers(ctx context.Context) bool {
	addrs, _ := d.LookUp(ctx, names.Absent, names.Families[0]) // It should fail.
	return slices.ContainsFunc(addrs, address.InVPNRange)
}

// vet refuses a name for which the proxy might find an address that we would refuse.
func (d *Dialer) vet(ctx context.Context, f *flow) error {
	ctx, cancel := context.WithTimeout(ctx, proxyLookUp)
	defer cancel()
	for _, family := range names.Families {
		addrs, err := d.LookUp(ctx, f.name, family)
		for _, addr := range addrs {
			if err := d.vetAnswer(ctx, f, addr); err != nil {
				return err
			}
		}
		if err != nil {
			break
		}
	}
	return nil
}

// tryEach gives each address a third of the time, and the last the rest. Of its errors it prefers a
// failure to a denial. With no addresses it returns neither a connection nor an error.
func tryEach(ctx context.Context, limit time.Duration, addrs []netip.Addr, try func(context.Context, netip.Addr) (route, error)) (route, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var errs []error
	for i, addr := range addrs {
		share := limit / 3
		if i == len(addrs)-1 {
			share = limit
		}
		attempt, cancel := context.WithTimeout(ctx, share)
		r, err := try(attempt, addr)
		if cancel(); err == nil {
			return r, nil
		} else if _, denied := errors.AsType[denial](err); denied {
			errs = append(errs, err)
		} else {
			errs = slices.Insert(errs, 0, err)
		}
	}
	return route{}, cmp.Or(errs...)
}

func (d *Dialer) direct(ctx context.Context, f *flow, addr netip.Addr) (route, error) {
	network := "tcp"
	if f.udp {
		network = "udp"
	}
	conn, err := d.Connect(ctx, network, netip.AddrPortFrom(addr, f.port))
	if errors.Is(err, syscall.EACCES) {
		// Only the supervisor knows which public addresses are the host's.
		err = denial(fmt.Sprintf("%s is outside the floor, as the host's own addresses are unless they are granted", addr))
	}
	return route{Conn: conn}, err
}

// tunnel never falls back to going direct. Many proxies open no tunnel to port 80, and take its
// requests instead, but those name the origin, so the proxy would not keep to a pinned address.
func tunnel(ctx context.Context, via *proxy.Proxy, t target, mayForward bool) (r route, err error) {
	if t.udp {
		return r, denial("a proxy carries no UDP; name the host in NO_PROXY to reach it directly")
	}
	if r.Conn, err = via.Tunnel(ctx, t.hostPort()); errors.Is(err, proxy.ErrNoTunnel) && t.port == 80 && mayForward {
		r.forward = &claim.Forward{Authority: strings.TrimSuffix(t.hostPort(), ":80"), Authorization: via.Authorization()}
		r.Conn, err = via.Connect(ctx)
	}
	return r, err
}
