package broker

import (
	"context"
	"sync"
	"time"

	"quoll/internal/audit"
	"quoll/schemas/settings"
)

// credd can run no program. It asks for a new value with a line in the journal, which a process on the host reads. That
// process answers with a change, and decides how often a guest may have a command run.

const (
	// renewalTimeout is longer than the host lets a command run.
	renewalTimeout = 75 * time.Second

	// askAgainAfter is how long requests go without waiting, once the host has not answered.
	askAgainAfter = 5 * time.Minute
)

// renewals are the questions that the host has yet to answer, and its last advice, by the name of the secret.
type renewals struct {
	mu        sync.Mutex
	questions map[string]question
	advice    map[string]string
}

type question struct {
	asked    time.Time
	answered chan struct{}
}

// answer must follow the change of the keys.
func (r *renewals) answer(name, advice string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advice[name] = advice
	if q, isOpen := r.questions[name]; isOpen {
		close(q.answered)
		delete(r.questions, name)
	}
}

func (r *renewals) adviceFor(name string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.advice[name]
}

// awaitRenewal returns the newest value that there is to be had for a secret. It is empty if the secret has been
// removed, or is no longer for that origin.
func (b *Broker) awaitRenewal(ctx context.Context, stale settings.Secret, origin string) (value, advice string) {
	current := func() string { return b.keys.Load().valueAt(origin, stale.Name) }
	r := &b.renewals
	r.mu.Lock()
	if value := current(); value != stale.Value {
		r.mu.Unlock()
		return value, ""
	}
	q, isOpen := r.questions[stale.Name]
	mustAsk := !isOpen || time.Since(q.asked) > askAgainAfter
	if mustAsk {
		q = question{asked: time.Now(), answered: make(chan struct{})}
		r.questions[stale.Name] = q
	}
	r.mu.Unlock()

	if mustAsk {
		b.record(audit.Event{Kind: audit.EventRejected, Secret: stale.Name, Target: origin})
	}
	select {
	case <-q.answered:
	case <-time.After(renewalTimeout - time.Since(q.asked)):
	case <-ctx.Done():
	}
	return current(), r.adviceFor(stale.Name)
}
