package policy

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"quoll/internal/policy/grant"
	"quoll/netd/internal/hostsock"
)

var errRevoked = errors.New("its grant was revoked")

// An Enforcer has the policy in force, and every flow that rests on it.
type Enforcer struct {
	// current is written under mu, so that no decision for a flow falls between two policies. It is read without.
	current atomic.Pointer[Policy]

	mu    sync.Mutex
	flows map[*Flow]struct{}
}

// NewEnforcer returns one whose policy allows nothing.
func NewEnforcer() *Enforcer {
	e := &Enforcer{flows: map[*Flow]struct{}{}}
	e.current.Store(&Policy{})
	return e
}

// Current returns the policy in force. It takes no lock. For a decision that must be undone when the policy changes,
// use Flow.Require.
func (e *Enforcer) Current() *Policy { return e.current.Load() }

// Set returns once nothing more can leave by a flow that p would not have allowed, or would have sent another way.
func (e *Enforcer) Set(p *Policy) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.current.Store(p)
	for f := range e.flows {
		if !f.stillAllowedLocked() {
			f.cutLocked(errRevoked)
		}
	}
}

// Open starts a flow, which must be closed.
func (e *Enforcer) Open(t Target) *Flow {
	f := &Flow{Target: t, enforcer: e}
	f.Context, f.cancel = context.WithCancelCause(context.Background())
	e.mu.Lock()
	defer e.mu.Unlock()
	e.flows[f] = struct{}{}
	return f
}

// A Flow is a connection, or an exchange of datagrams, from its first packet on. Its context ends with it.
type Flow struct {
	context.Context
	Target
	enforcer *Enforcer
	cancel   context.CancelCauseFunc

	// These are under enforcer.mu.
	conditions  []func(*Policy) bool // every decision that was made in its favour
	far         io.Closer
	allowedOnce *grant.Grant // what the user has granted to this flow alone
}

// Require reports whether a condition holds. If it does, the flow lasts only while each new policy meets it too.
func (f *Flow) Require(condition func(*Policy) bool) bool {
	f.enforcer.mu.Lock()
	defer f.enforcer.mu.Unlock()
	if !condition(f.policyLocked()) {
		return false
	}
	f.conditions = append(f.conditions, condition)
	return true
}

// RequireGrant is Require for a grant that opens the flow's target.
func (f *Flow) RequireGrant() bool {
	return f.Require(func(p *Policy) bool { return p.Allows(f.Target) })
}

// AllowOnce adds a grant for this flow alone, under this policy and later ones.
func (f *Flow) AllowOnce(g grant.Grant) {
	f.enforcer.mu.Lock()
	defer f.enforcer.mu.Unlock()
	f.allowedOnce = &g
}

// Adopt makes the far side the flow's to close. It fails if the flow has ended meanwhile.
func (f *Flow) Adopt(far io.Closer) error {
	f.enforcer.mu.Lock()
	defer f.enforcer.mu.Unlock()
	f.far = far
	return context.Cause(f)
}

// Cancel ends the flow's context, and leaves its far side to Close.
func (f *Flow) Cancel(cause error) { f.cancel(cause) }

// Cut ends the flow's context, and resets its far side.
func (f *Flow) Cut(cause error) {
	f.enforcer.mu.Lock()
	defer f.enforcer.mu.Unlock()
	f.cutLocked(cause)
}

// Close forgets the flow, and closes its far side.
func (f *Flow) Close() {
	f.enforcer.mu.Lock()
	delete(f.enforcer.flows, f)
	far := f.far
	f.enforcer.mu.Unlock()
	f.cancel(nil)
	if far != nil {
		_ = far.Close() // It may have been reset already.
	}
}

func (f *Flow) cutLocked(cause error) {
	f.cancel(cause)
	if f.far != nil {
		hostsock.Reset(f.far)
	}
}

func (f *Flow) policyLocked() *Policy {
	if f.allowedOnce == nil {
		return f.enforcer.Current()
	}
	widened := *f.enforcer.Current()
	widened.Granted = widened.Granted.With(*f.allowedOnce)
	return &widened
}

func (f *Flow) stillAllowedLocked() bool {
	p := f.policyLocked()
	for _, condition := range f.conditions {
		if !condition(p) {
			return false
		}
	}
	return true
}
