package relay

import (
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"quoll/internal/audit"
	"quoll/internal/policy/grant"
	"quoll/netd/internal/names"
	"quoll/schemas/settings"
)

// A question is a line in the journal, and its answer a change of netd's settings. The guest can write neither.
const (
	// maxQuestions bounds what waits for the user, and maxHeld the connections that wait for one answer.
	maxQuestions, maxHeld = 16, 32

	// A guest may raise this many questions at once, and then one in each interval.
	questionBurst, questionInterval = 8, 5 * time.Second
)

// An ask event with no reason raises a question. One with one of these closes it.
const granted, allowedOnce, refused, unanswered = "granted", "allowed once", "refused", "no answer"

// errTooMany is the denial that comes in place of a question past those limits.
const errTooMany denial = "no grant, and too many questions"

// A question is about one grant, and stands for every connection that needs it.
type question struct {
	target
	held    int
	outcome string // set once answered is closed
	timer   *time.Timer

	answered, closed chan struct{}
}

func (q *question) settle(outcome string) {
	if q.outcome == "" {
		q.outcome = outcome
		q.timer.Stop()
		close(q.answered)
	}
}

// Questions holds the connections that have no grant. The zero Questions asks nothing.
type Questions struct {
	mu      sync.Mutex
	ask     settings.Ask
	open    map[string]*question // by grant
	limiter *rate.Limiter
}

// Asking reports whether a connection to a name that has no grant may lead to a question.
func (qs *Questions) Asking() bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return qs.ask.TimeoutNanos > 0
}

// Set settles the questions that the policy in force, the settings or the answers decide.
func (qs *Questions) Set(policy grant.Policy, ask settings.Ask, answers []settings.Answer) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.ask = ask
	for text, q := range qs.open {
		switch {
		case q.allowedBy(policy):
			q.settle(granted)
		case slices.Contains(answers, settings.Answer{Target: text, Allow: true}):
			q.settle(allowedOnce)
		case ask.TimeoutNanos == 0 || slices.Contains(ask.Never, text) || slices.Contains(answers, settings.Answer{Target: text}):
			q.settle(refused)
		}
	}
}

// askable returns the grant for just that target, if there can be one. A name may be spelled like a wider grant.
func askable(t target) (grant.Grant, bool) {
	g, err := grant.Parse(t.String())
	return g, err == nil && g.Single() && !names.MadeUp.Contains(t.addr) && t.allowedBy(grant.Policy{}.With(g))
}

// join returns the question for a flow that needs one. If it is new, the seconds are how long it stands.
func (qs *Questions) join(f *flow, text string) (_ *question, seconds uint32, _ error) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for q := qs.open[text]; q != nil && q.outcome != ""; q = qs.open[text] { // That answer was for others.
		qs.mu.Unlock()
		<-q.closed
		qs.mu.Lock()
	}
	if qs.open == nil {
		qs.open, qs.limiter = map[string]*question{}, rate.NewLimiter(rate.Every(questionInterval), questionBurst)
	}
	switch q := qs.open[text]; {
	case qs.ask.TimeoutNanos == 0 || slices.Contains(qs.ask.Never, text) || f.allowedBy(f.grants.Policy()):
		return nil, 0, nil
	case q != nil && q.held < maxHeld:
		q.held++
		return q, 0, nil
	case q != nil || len(qs.open) >= maxQuestions || !qs.limiter.Allow():
		return nil, 0, errTooMany
	}
	patience := time.Duration(qs.ask.TimeoutNanos)
	q := &question{target: f.target, held: 1, answered: make(chan struct{}), closed: make(chan struct{})}
	q.timer = time.AfterFunc(patience, func() {
		qs.mu.Lock()
		defer qs.mu.Unlock()
		q.settle(unanswered)
	})
	qs.open[text] = q
	return q, uint32(math.Ceil(patience.Seconds())), nil
}

// leave closes a question once all of its connections have been dialled. The floor is open for them until that is journalled.
func (qs *Questions) leave(q *question, text string, record func(audit.Event)) {
	qs.mu.Lock()
	q.held--
	last := q.held == 0
	if qs.mu.Unlock(); !last {
		return
	}
	record(audit.Event{Kind: audit.EventAsk, Target: text, Reason: q.outcome})
	qs.mu.Lock()
	defer qs.mu.Unlock()
	delete(qs.open, text)
	close(q.closed)
}

// askAndConnect is connect, after the user's answer if one is needed. Nothing is looked up or dialled before that.
func (r *Relay) askAndConnect(f *flow) (route, error) {
	if !r.Questions.Asking() {
		return r.connect(f)
	}
	g, ok := askable(f.target)
	if !ok {
		return r.connect(f)
	}
	q, seconds, err := r.Questions.join(f, g.String())
	if err != nil {
		r.Dialer.Deny(f.String(), err.Error())
		return route{}, err
	} else if q == nil {
		return r.connect(f)
	}
	defer r.Questions.leave(q, g.String(), r.Dialer.Record)
	if seconds > 0 {
		r.Dialer.Record(audit.Event{Kind: audit.EventAsk, Target: g.String(), Count: seconds})
	}
	if <-q.answered; q.outcome == allowedOnce {
		f.grantOnce(g)
	}
	return r.connect(f)
}
