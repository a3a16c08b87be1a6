// Package meter counts the tokens in a model's replies, holds a VM to its budget, and journals the tool calls that
// the model asks for. It only watches a reply, and never holds one back.
//
// It distrusts the guest, which may leave before a reply has said its counts, or have credd killed. So a request is
// written to the ledger as unknown, with an estimate, before it is sent, and is corrected once its counts are read.
package meter

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"quoll/credd/internal/rules"
	"quoll/internal/audit"
)

const (
	// maxAbandoned bounds the replies that are still being read for a guest that has left. Past it, new requests wait,
	// or a guest could start and leave them faster than they are counted.
	maxAbandoned = 4

	abandonedPollInterval = 20 * time.Millisecond

	// maxModels bounds the names in the ledger, since a gateway may repeat whatever name the guest has asked for.
	maxModels    = 64
	maxModelName = 100
)

// A Ledger adds entries, and returns the tokens that the VM has used in all its runs.
type Ledger func(entries []audit.Usage) (spent int64, _ error)

// An Account is one VM's use of models. Any goroutine may use it.
type Account struct {
	ledger Ledger
	record func(audit.Event)
	scrub  func(text string) string

	budget    atomic.Int64
	abandoned atomic.Int64

	mu sync.Mutex
	// spent is the ledger's last word. It includes reserved, the estimates of the requests that are in flight.
	spent, reserved int64
	hasAsked        bool
	models          map[string]bool
}

// NewAccount returns an account with no budget. scrub takes the VM's keys out of what is recorded.
func NewAccount(ledger Ledger, record func(audit.Event), scrub func(string) string) *Account {
	return &Account{ledger: ledger, record: record, scrub: scrub, models: map[string]bool{}}
}

// SetBudget takes zero for no limit.
func (a *Account) SetBudget(tokens int64) { a.budget.Store(tokens) }

// HasBudget reports whether there is a limit.
func (a *Account) HasBudget() bool { return a.budget.Load() > 0 }

// Admit returns nil if the VM may make another model request. Its error is a *rules.Refusal, or that of ctx.
func (a *Account) Admit(ctx context.Context) error {
	for a.HasBudget() && a.abandoned.Load() >= maxAbandoned {
		select {
		case <-time.After(abandonedPollInterval):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	budget := a.budget.Load()
	if budget == 0 {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.hasAsked {
		if err := a.add(nil); err != nil {
			return refuseUncounted(err)
		}
	}
	//guard:token-budget
	if a.spent-a.reserved >= budget {
		const reason = "this VM has used up its budget of %d tokens; " +
			"to raise that, run `quoll update NAME --token-budget N` on the host"
		return rules.RefuseModelRequest(fmt.Sprintf(reason, budget))
	}
	return nil
}

func refuseUncounted(err error) error {
	return rules.RefuseModelRequest("this VM has a budget of tokens, and the host cannot count them: " + err.Error())
}

// Abandon notes that a reply is being read with no guest, until done is called.
func (a *Account) Abandon() (done func()) {
	a.abandoned.Add(1)
	return func() { a.abandoned.Add(-1) }
}

// replace takes one entry back and adds another. Either may count nothing. It also changes what is reserved.
func (a *Account) replace(old, next audit.Usage, reservedChange int64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reserved += reservedChange
	if old == next {
		return nil
	}
	var entries []audit.Usage
	old.Counts = audit.Counts{}.Minus(old.Counts)
	for _, entry := range []audit.Usage{old, next} {
		if entry.Counts != (audit.Counts{}) {
			entries = append(entries, entry)
		}
	}
	return a.add(entries)
}

// add keeps the count itself if the ledger fails. Its caller holds a.mu.
func (a *Account) add(entries []audit.Usage) error {
	spent, err := a.ledger(entries)
	if err != nil {
		for _, entry := range entries {
			a.spent += entry.Spent()
		}
		return err
	}
	a.spent = spent
	a.hasAsked = true
	return nil
}

// modelName returns the name under which a model is recorded.
func (a *Account) modelName(stated string) string {
	name := shorten(a.scrub(stated), maxModelName)
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.models[name] && len(a.models) >= maxModels {
		return "other"
	}
	a.models[name] = true
	return name
}
