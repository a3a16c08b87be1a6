package broker

import (
	"context"
	"errors"
	"net/http"

	"quoll/credd/internal/agentapi"
	"quoll/schemas/settings"
)

// A leaseKey is a secret at one of its origins. With no secret, it is the provider's tools at an agent's API.
type leaseKey struct{ origin, secret string }

// A lease lasts as long as the VM has what its key stands for.
type lease struct {
	ctx context.Context //nolint:containedctx // It spans requests.
	end context.CancelFunc
}

// leases keep a guest from going on with what has been taken away, in a request that it has left waiting
// or a connection that it has upgraded. The map never changes.
type leases map[leaseKey]lease

var errRevoked = errors.New("the key or the grant for this request has been taken away")

// renew keeps the leases that are still granted, makes the new ones, and ends the rest.
func (all leases) renew(secrets []settings.Secret, apis map[string]*agentapi.API) leases {
	var granted []leaseKey
	for _, secret := range secrets {
		for _, origin := range secret.Origins {
			if secret.Value != "" {
				granted = append(granted, leaseKey{origin: origin, secret: secret.Name})
			}
		}
	}
	for origin, api := range apis {
		if api.AllowsProviderTools() {
			granted = append(granted, leaseKey{origin: origin})
		}
	}
	renewed := leases{}
	for _, key := range granted {
		kept, isKept := all[key]
		if !isKept {
			kept.ctx, kept.end = context.WithCancel(context.Background())
		}
		renewed[key] = kept
	}
	for key, l := range all {
		if _, isGranted := renewed[key]; !isGranted {
			l.end()
		}
	}
	return renewed
}

// cancelOnEnd has a request cancelled when a lease ends, if there is one with that key.
func (all leases) cancelOnEnd(r *http.Request, key leaseKey) {
	l, isLeased := all[key]
	if !isLeased {
		return
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	stopWatching := context.AfterFunc(l.ctx, func() { cancel(errRevoked) })
	context.AfterFunc(ctx, func() { stopWatching() })
	if l.ctx.Err() != nil { // AfterFunc would cancel it only soon.
		cancel(errRevoked)
	}
	*r = *r.WithContext(ctx)
}
