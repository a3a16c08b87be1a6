// Package broker is a proxy between the guest and the origins that have a key or HTTP rules. It checks
// each request, swaps a placeholder for its key on the way out, and scrubs the key on the way back.
// It distrusts the guest, which may try to have an origin echo or forward the key, and whatever an origin sends.
package broker

import (
	"crypto/x509"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"quoll/credd/internal/authority"
	"quoll/credd/internal/coding"
	"quoll/credd/internal/memory"
	"quoll/credd/internal/meter"
	"quoll/credd/internal/scrub"
	"quoll/internal/audit"
	"quoll/internal/ipc/mux"
	"quoll/schemas/settings"
)

// maxExchanges bounds the requests and WebSockets in progress. Further ones wait, as they do while memory is short.
const maxExchanges = 512

// A Broker serves one VM.
type Broker struct {
	netd      *mux.Session
	record    func(audit.Event)
	authority authority.Authority
	roots     []byte // parsed once they are needed
	keys      atomic.Pointer[keys]
	renewals  renewals
	account   *meter.Account

	budget        *memory.Budget
	decoders      *coding.Pool
	heldBodies    *semaphore.Weighted // in bytes
	exchangeSlots chan struct{}
	transports    *transports // nil until an origin is intercepted
}

// New prepares a broker whose every connection goes through netd.
func New(
	config settings.Credd, netd *mux.Session, budget *memory.Budget, record func(audit.Event), ledger meter.Ledger,
) (*Broker, error) {
	b := &Broker{
		netd:          netd,
		record:        record,
		roots:         config.Roots,
		budget:        budget,
		decoders:      coding.NewPool(),
		renewals:      renewals{questions: map[string]question{}, advice: map[string]string{}},
		heldBodies:    semaphore.NewWeighted(maxHeld),
		exchangeSlots: make(chan struct{}, maxExchanges),
	}
	b.keys.Store(noKeys())
	quiet := scrub.Masker{Current: func() *scrub.Scrubber { return b.keys.Load().scrubber }, Found: func(string) {}}
	b.account = meter.NewAccount(ledger, record, quiet.Text)
	return b, b.Change(settings.CreddChange{Whole: config})
}

// Change is in force from the next request on. One goroutine at a time may call it.
func (b *Broker) Change(change settings.CreddChange) error {
	config := change.Whole
	if len(config.CACertificate) > 0 {
		if err := b.authority.Add(config.CACertificate, config.CAKey); err != nil {
			return err
		}
	}
	changed, err := b.keys.Load().apply(change)
	if err != nil {
		return err
	}
	if b.transports == nil && len(changed.origins) > 0 {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(b.roots)
		b.transports = newTransports(b.dial, roots)
	}
	b.keys.Store(changed)
	if change.Name == "" {
		b.account.SetBudget(config.TokenBudget)
	} else {
		b.renewals.answer(change.Name, change.Advice)
	}
	return nil
}
