// Package ask holds a connection that has no grant while the user is asked about it, as --ask does.
//
// A question is a line in the journal, and its answer comes with a change of netd's settings. The guest can write
// neither. It does choose the targets, so the questions are bounded in number and rate.
package ask

import (
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"quoll/internal/audit"
	"quoll/internal/policy/grant"
	"quoll/netd/internal/journal"
	"quoll/netd/internal/names"
	"quoll/netd/internal/policy"
	"quoll/schemas/settings"
)

const (
	// maxQuestions bounds what waits for the user, and maxHeld the connections that wait for one answer.
	maxQuestions, maxHeld = 16, 32

	// A guest may raise this many questions at once, and then one in each interval.
	questionBurst, questionInterval = 8, 5 * time.Second
)

// errTooMany is the denial that comes in place of a question past those limits.
const errTooMany policy.Denial = "no grant, and too many questions"

// The outcomes of a question. An ask event with no reason raises a question, and one with one of these closes it.
const (
	granted     = "granted"
	allowedOnce = "allowed once"
	refused     = "refused"
	unanswered  = "no answer"
)

// A question is about one grant, and stands for every connection that needs it.
type question struct {
	target policy.Target
	grant  string

	// These are under Questions.mu. The outcome does not change once answered is closed.
	held    int
	outcome string
	timer   *time.Timer

	// answered is closed when there is an outcome, and closed when its last connection has left.
	answered, closed chan struct{}
}

func (q *question) settle(outcome string) {
	if q.outcome == "" {
		q.outcome = outcome
		q.timer.Stop()
		close(q.answered)
	}
}

// Questions are those that are open.
type Questions struct {
	policy  *policy.Enforcer
	journal *journal.Writer
	limiter *rate.Limiter

	mu   sync.Mutex
	open map[string]*question // by grant
}

// New asks only while the policy in force says so.
func New(enforcer *policy.Enforcer, journal *journal.Writer) *Questions {
	return &Questions{
		policy:  enforcer,
		journal: journal,
		limiter: rate.NewLimiter(rate.Every(questionInterval), questionBurst),
		open:    map[string]*question{},
	}
}

// Settle decides the questions that the answers or the policy in force decide. Call it after each change of policy.
func (qs *Questions) Settle(answers []settings.Answer) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	p := qs.policy.Current()
	for _, q := range qs.open {
		switch {
		case p.Allows(q.target):
			q.settle(granted)
		case slices.Contains(answers, settings.Answer{Target: q.grant, Allow: true}):
			q.settle(allowedOnce)
		case !mayAsk(p, q.grant) || slices.Contains(answers, settings.Answer{Target: q.grant, Allow: false}):
			q.settle(refused)
		}
	}
}

func mayAsk(p *policy.Policy, grant string) bool {
	return p.Asks() && !slices.Contains(p.Ask.Never, grant)
}

// Await returns once the user has answered for a flow, or at once if there is nothing to ask. It decides nothing
// itself: an answer only widens the flow's grants. The caller must look nothing up before, and must call dialled once
// it has tried to connect. The supervisor's allow-list has the target until then.
func (qs *Questions) Await(f *policy.Flow) (dialled func(), _ error) {
	nothing := func() {}
	if !qs.policy.Current().Asks() {
		return nothing, nil
	}
	wanted, ok := grantFor(f.Target)
	if !ok {
		return nothing, nil
	}
	q, newTimeout, err := qs.join(f.Target, wanted.String())
	if err != nil {
		qs.journal.Deny(f.String(), err.Error())
		return nil, err
	}
	if q == nil {
		return nothing, nil
	}
	if newTimeout > 0 {
		seconds := uint32(math.Ceil(newTimeout.Seconds()))
		qs.journal.Record(audit.Event{Kind: audit.EventAsk, Target: q.grant, Count: seconds})
	}
	<-q.answered
	if q.outcome == allowedOnce {
		f.AllowOnce(wanted)
	}
	return func() { qs.leave(q) }, nil
}

// grantFor returns the grant for just that target, if there can be one. A name may be spelled like a wider grant.
func grantFor(t policy.Target) (grant.Grant, bool) {
	g, err := grant.Parse(t.String())
	if err != nil || !g.Single() || names.FakeRange.Contains(t.Addr) {
		return grant.Grant{}, false
	}
	return g, t.AllowedBy(grant.Policy{}.With(g))
}

// join returns the question for a target, or nil if it needs none. newTimeout is zero unless the question is new.
func (qs *Questions) join(t policy.Target, grant string) (_ *question, newTimeout time.Duration, _ error) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.open[grant]
	for q != nil && q.outcome != "" { // That answer was for others.
		qs.mu.Unlock()
		<-q.closed
		qs.mu.Lock()
		q = qs.open[grant]
	}
	p := qs.policy.Current()
	switch {
	case !mayAsk(p, grant) || p.Allows(t):
		return nil, 0, nil
	case q != nil && q.held < maxHeld:
		q.held++
		return q, 0, nil
	case q != nil || len(qs.open) >= maxQuestions || !qs.limiter.Allow():
		return nil, 0, errTooMany
	}
	timeout := time.Duration(p.Ask.TimeoutNanos)
	raised := &question{target: t, grant: grant, held: 1, answered: make(chan struct{}), closed: make(chan struct{})}
	raised.timer = time.AfterFunc(timeout, func() {
		qs.mu.Lock()
		defer qs.mu.Unlock()
		raised.settle(unanswered)
	})
	qs.open[grant] = raised
	return raised, timeout, nil
}

// leave closes a question once all of its connections have been dialled. The journal line tells the quoll command that
// it can take the target off the supervisor's allow-list again.
func (qs *Questions) leave(q *question) {
	qs.mu.Lock()
	q.held--
	last := q.held == 0
	qs.mu.Unlock()
	if !last {
		return
	}
	qs.journal.Record(audit.Event{Kind: audit.EventAsk, Target: q.grant, Reason: q.outcome})
	qs.mu.Lock()
	defer qs.mu.Unlock()
	delete(qs.open, q.grant)
	close(q.closed)
}
