// Package policy holds the one policy that netd enforces, and ends the flows that a new one no longer allows. The
// policy comes from the quoll command, and is trusted. Every Target is the guest's choice, or credd's.
package policy

import (
	"slices"

	"quoll/internal/audit"
	"quoll/internal/policy/grant"
	"quoll/schemas/settings"
)

// A Policy is netd's settings at one moment, and is never changed. It embeds the schema's own struct, so each part of
// netd can read a new field of that with no code in between.
type Policy struct {
	settings.NetPolicy

	// Granted is the grants and pins, parsed.
	Granted grant.Policy
}

// New fails if a grant or a pin is malformed.
func New(from settings.NetPolicy) (*Policy, error) {
	granted, err := grant.NewPolicy(from.Grants, from.Pins)
	if err != nil {
		return nil, err
	}
	return &Policy{NetPolicy: from, Granted: granted}, nil
}

// Allows reports whether a grant opens the target.
func (p *Policy) Allows(t Target) bool { return t.AllowedBy(p.Granted) }

// Intercepts reports whether connections to a HOST:PORT go through credd.
func (p *Policy) Intercepts(origin string) bool { return slices.Contains(p.Intercepted, origin) }

// Asks reports whether a connection that has no grant may be held while the user is asked.
func (p *Policy) Asks() bool { return p.Ask.TimeoutNanos > 0 }

// A Denial is a refusal of netd's, as against a failure of the network's. Its text is the reason in the journal.
type Denial string

func (d Denial) Error() string { return string(d) }

const (
	// ErrNoGrant denies a target that no grant opens.
	ErrNoGrant Denial = audit.ReasonNoGrant

	// ErrUnknownFakeIP denies a fake address that was never given out, or has been forgotten.
	ErrUnknownFakeIP Denial = "no name has this address; look the name up again"
)
