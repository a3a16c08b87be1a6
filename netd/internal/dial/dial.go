// Package dial decides where a flow may lead, and connects it there, directly or through the user's proxy. It
// distrusts the guest, which chose the target, and the resolver, whose answer may be a private address.
package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"quoll/internal/audit"
	"quoll/netd/internal/hostcheck"
	"quoll/netd/internal/hostsock"
	"quoll/netd/internal/journal"
	"quoll/netd/internal/names"
	"quoll/netd/internal/policy"
	"quoll/netd/internal/proxy"
)

// DefaultTimeout is a Dialer's Timeout outside tests.
const DefaultTimeout = 30 * time.Second

// A Dialer reaches what the policy allows.
type Dialer struct {
	Policy   *policy.Enforcer
	Proxies  *proxy.Chooser
	Resolver *names.Resolver
	Connect  hostsock.DialFunc
	Journal  *journal.Writer

	// Timeout bounds the lookups for a connection and all the attempts that follow them.
	Timeout time.Duration
}

// A Route is a connection towards an origin.
type Route struct {
	net.Conn

	// Unpinned says that a resolver or a proxy chose the address, and not the user. With a grant for every public
	// address, the guest could have come here without naming the origin.
	Unpinned bool

	// Forward is set if the connection ends at a proxy that takes only HTTP requests.
	Forward *hostcheck.Forward
}

// Dial decides, connects, and journals the outcome. The flow closes the connection. A refusal is a policy.Denial.
func (d *Dialer) Dial(f *policy.Flow) (Route, error) {
	ctx, cancel := context.WithTimeout(f, d.Timeout)
	defer cancel()
	route, err := d.route(ctx, f)
	if err == nil {
		err = f.Adopt(route.Conn)
	}
	if denial, denied := errors.AsType[policy.Denial](err); denied {
		d.Journal.Deny(f.String(), denial.Error())
		return Route{}, err
	}
	event := audit.Event{Kind: audit.EventConnect, Target: f.String()}
	if err != nil {
		event.Reason = err.Error()
	}
	d.Journal.Record(event)
	return route, err
}

func (d *Dialer) route(ctx context.Context, f *policy.Flow) (Route, error) {
	if names.FakeRange.Contains(f.Addr) {
		return Route{}, policy.ErrUnknownFakeIP
	}
	if !f.RequireGrant() {
		return Route{}, policy.ErrNoGrant
	}
	via := d.Proxies.For(f.Host(), f.Port)
	fixed := d.Policy.Current().Granted.Pinned(f.Name, f.Port)
	if f.Name == "" {
		fixed = []netip.Addr{f.Addr}
	}
	switch {
	case len(fixed) > 0:
		return tryEach(ctx, d.Timeout, fixed, func(ctx context.Context, addr netip.Addr) (Route, error) {
			if via != nil && d.Proxies.For(addr.String(), f.Port) != nil {
				return tunnel(ctx, via, policy.Target{Addr: addr, Port: f.Port, UDP: f.UDP}, f.Name == "")
			}
			return d.direct(ctx, f, addr)
		})
	case via != nil:
		if err := d.checkProxiedName(ctx, f); err != nil {
			return Route{}, err
		}
		route, err := tunnel(ctx, via, f.Target, true)
		route.Unpinned = true
		return route, err
	}
	return d.resolveAndConnect(ctx, f)
}

type attemptFunc func(context.Context, netip.Addr) (Route, error)

// tryEach gives each address a third of the time, and the last the rest. It returns the last failure or, if there was
// none, the first denial. With no addresses it returns neither a connection nor an error.
func tryEach(ctx context.Context, timeout time.Duration, addrs []netip.Addr, attempt attemptFunc) (Route, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var reportErr error
	for i, addr := range addrs {
		share := timeout / 3
		if i == len(addrs)-1 {
			share = timeout
		}
		attemptCtx, cancelAttempt := context.WithTimeout(ctx, share)
		route, err := attempt(attemptCtx, addr)
		cancelAttempt()
		if err == nil {
			return route, nil
		}
		if reportErr == nil || !isDenial(err) {
			reportErr = err
		}
	}
	return Route{}, reportErr
}

func isDenial(err error) bool {
	_, denied := errors.AsType[policy.Denial](err)
	return denied
}

func (d *Dialer) direct(ctx context.Context, f *policy.Flow, addr netip.Addr) (Route, error) {
	network := "tcp"
	if f.UDP {
		network = "udp"
	}
	conn, err := d.Connect(ctx, network, netip.AddrPortFrom(addr, f.Port))
	if errors.Is(err, syscall.EACCES) {
		// Only the supervisor knows which public addresses are the host's.
		const reason = "%s is not on the supervisor's allow-list; the host's own addresses each need a grant"
		return Route{}, policy.Denial(fmt.Sprintf(reason, addr))
	}
	return Route{Conn: conn}, err
}

// tunnel never falls back to going direct. Many proxies open no tunnel to port 80, and take its requests instead. But
// those name the origin, so the proxy would not keep to a pinned address: mayForward is false for one.
func tunnel(ctx context.Context, via *proxy.Proxy, t policy.Target, mayForward bool) (Route, error) {
	if t.UDP {
		return Route{}, policy.Denial("a proxy carries no UDP; name the host in NO_PROXY to reach it directly")
	}
	conn, err := via.Tunnel(ctx, t.HostPort())
	if !errors.Is(err, proxy.ErrNoTunnel) || t.Port != 80 || !mayForward {
		return Route{Conn: conn}, err
	}
	forward := &hostcheck.Forward{
		Authority:     strings.TrimSuffix(t.HostPort(), ":80"),
		Authorization: via.Authorization(),
	}
	conn, err = via.Connect(ctx)
	return Route{Conn: conn, Forward: forward}, err
}
