// Package relay decides the guest's connections and datagrams, and carries those that are granted.
package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"quoll/internal/policy/grant"
)

// A target is where the guest wants to go: a name or an address, never both.
type target struct {
	name string
	addr netip.Addr
	port uint16
	udp  bool
}

func (t target) host() string {
	if t.name == "" {
		return t.addr.String()
	}
	return t.name
}

func (t target) hostPort() string { return net.JoinHostPort(t.host(), strconv.Itoa(int(t.port))) }

// String is the grant that would open the target.
func (t target) String() string {
	if t.udp {
		return t.hostPort() + "/udp"
	}
	return t.hostPort()
}

// under returns the policy for the target's protocol.
func (t target) under(p grant.Policy) grant.Policy {
	if t.udp {
		return p.UDP()
	}
	return p
}

func (t target) allowedBy(p grant.Policy) bool {
	if t.name == "" {
		return t.under(p).AllowsAddress(netip.AddrPortFrom(t.addr, t.port))
	}
	return t.under(p).AllowsName(t.name, t.port)
}

var errRevoked = errors.New("its grant was revoked")

// Grants is the policy in force, and every flow that rests on it. The zero Grants allows nothing.
type Grants struct {
	mu     sync.Mutex
	policy grant.Policy
	flows  map[*flow]bool
}

// A flow is a connection, or an exchange of datagrams, from its first packet on. Its context ends with it.
type flow struct {
	context.Context
	target
	grants *Grants
	cancel context.CancelCauseFunc

	// Under grants.mu.
	needs []func(grant.Policy) bool // every decision that was made in its favour
	far   io.Closer
	once  *grant.Grant // what the user has granted to this flow alone
}

// Policy returns the policy in force.
func (g *Grants) Policy() grant.Policy {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.policy
}

// Set returns once nothing more can leave by a flow that p would not have allowed.
func (g *Grants) Set(p grant.Policy) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.policy = p
	for f := range g.flows {
		if slices.ContainsFunc(f.needs, func(holds func(grant.Policy) bool) bool { return !holds(f.granted()) }) {
			f.cut(errRevoked)
		}
	}
}

// cut ends a flow, and resets its far side. Its caller holds grants.mu.
func (f *flow) cut(cause error) {
	f.cancel(cause)
	if f.far != nil {
		reset(f.far)
	}
}

// shed ends a flow for the memory that it holds.
func (f *flow) shed() {
	f.grants.mu.Lock()
	defer f.grants.mu.Unlock()
	f.cut(errShed)
}

// open starts a flow, which must be closed.
func (g *Grants) open(t target) *flow {
	f := &flow{target: t, grants: g}
	f.Context, f.cancel = context.WithCancelCause(context.Background())
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.flows == nil {
		g.flows = map[*flow]bool{}
	}
	g.flows[f] = true
	return f
}

func (f *flow) close() {
	f.grants.mu.Lock()
	delete(f.grants.flows, f)
	far := f.far
	f.grants.mu.Unlock()
	if f.cancel(nil); far != nil {
		_ = far.Close()
	}
}

// granted returns the policy for the flow. Its caller holds grants.mu.
func (f *flow) granted() grant.Policy {
	if f.once != nil {
		return f.grants.policy.With(*f.once)
	}
	return f.grants.policy
}

func (f *flow) grantOnce(g grant.Grant) {
	f.grants.mu.Lock()
	defer f.grants.mu.Unlock()
	f.once = &g
}

// require makes a decision. If it is for the flow, the flow lasts only while it would be made again.
func (f *flow) require(holds func(grant.Policy) bool) bool {
	f.grants.mu.Lock()
	defer f.grants.mu.Unlock()
	ok := holds(f.granted())
	if ok {
		f.needs = append(f.needs, holds)
	}
	return ok
}

// adopt makes far the flow's to close. It fails if the flow has ended meanwhile.
func (f *flow) adopt(far io.Closer) error {
	f.grants.mu.Lock()
	defer f.grants.mu.Unlock()
	f.far = far
	return context.Cause(f)
}
