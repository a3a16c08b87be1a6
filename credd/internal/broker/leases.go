package broker

import (
	"context"
	"errors"
	"net/http"

	"quoll/credd/internal/agentapi"
	"quoll/schemas/settings"
)

// A leaseName is a secret at one of its origins. With no secret, it is the provider's tools at an agent's API.
type leaseName struct{ origin, secret string }

// A lease lasts as long as the VM has what it is named for.
type lease struct {
	ctx context.Context //nolint:containedctx // It spans requests.
	end context.CancelFunc
}

// leases keep a guest from going on with what has been taken away, in a request that it has left waiting
// or a connection that it has upgraded. The map never changes.
type leases map[leaseName]lease

var errTakenAway = errors.New("the key or the grant for this request has been taken away")

// renew keeps the leases that are still due, makes the new ones, and ends the rest.
func (all leases) renew(secrets []settings.Secret, apis map[string]*agentapi.API) leases {
	var due []leaseName
	for _, secret := range secrets {
		for _, origin := range secret.Origins {
			if secret.Value != "" {
				due = append(due, leaseName{origin: origin, secret: secret.Name})
			}
		}
	}
	for origin, api := range apis {
		if api.AllowsProviderTools() {
			due = append(due, leaseName{origin: origin})
		}
	}
	renewed := leases{}
	for _, name := range due {
		kept, isKept := all[name]
		if !isKept {
			kept.ctx, kept.end = context.WithCancel(context.Background())
		}
		renewed[name] = kept
	}
	for name, l := range all {
		if _, isDue := renewed[name]; !isDue {
			l.end()
		}
	}
	return renewed
}

// tie has a request cancelled when a lease ends, if there is one of that name.
func (all leases) tie(r *http.Request, name leaseName) {
	l, isLeased := all[name]
	if !isLeased {
		return
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	untie := context.AfterFunc(l.ctx, func() { cancel(errTakenAway) })
	context.AfterFunc(ctx, func() { untie() })
	if l.ctx.Err() != nil { // AfterFunc would cancel it only soon.
		cancel(errTakenAway)
	}
	*r = *r.WithContext(ctx)
}
