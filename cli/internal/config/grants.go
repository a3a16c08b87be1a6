package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/config/setting"
	"quoll/internal/policy/grant"
)

const (
	defaultAskTimeout = time.Minute
	// maxAskTimeout is a little less than the time after which Linux gives up on a connection.
	maxAskTimeout = 2 * time.Minute
)

// parseGrant leaves a preset as it is, to be expanded once the VM's shares are known.
func parseGrant(text string) (string, error) {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "@") {
		return text, nil
	}
	return canonical(grant.Parse)(text)
}

func grantMeaning(item setting.Item) string {
	if strings.HasPrefix(item.Value, "@") {
		return "it can reach that tool's registries, and download with your token for a mirror"
	}
	return "it can send what it reads there"
}

func parseAskTimeout(text string) (float64, error) {
	seconds, err := parseTimeout(text)
	if err != nil {
		return 0, err
	}
	if seconds < 1 || seconds > maxAskTimeout.Seconds() {
		return 0, fmt.Errorf("give from 1 to %g seconds, since the guest waits no longer for a connection, not %q",
			maxAskTimeout.Seconds(), text)
	}
	return seconds, nil
}

// AskTimeout is how long a connection that has no grant waits for the user's answer. It is zero without --ask.
func (s Spec) AskTimeout() time.Duration {
	if !s.Ask {
		return 0
	}
	return cmp.Or(time.Duration(s.AskSeconds*float64(time.Second)), defaultAskTimeout)
}

// Grants is Allow, and the origins that have a secret or a rule.
func (s Spec) Grants() []string { return slices.Concat(s.Allow, s.Implied()) }

// Implied returns the origins that are granted by having a secret, an AWS profile or a rule.
func (s Spec) Implied() []string {
	var origins []string
	for _, secret := range s.Secrets {
		origins = Union(origins, secret.Origin)
	}
	for _, signed := range s.AWS {
		origins = Union(origins, signed.Origin)
	}
	for _, rule := range s.Rules() {
		origins = Union(origins, rule.Origin)
	}
	return origins
}

// Intercepted returns the origins whose TLS credd ends. An API's origin need not be granted.
func (s Spec) Intercepted() []string {
	origins := s.Implied()
	for _, api := range s.APIs {
		origins = Union(origins, api.Origin)
	}
	for _, mirror := range s.KeyedMirrors() {
		origins = Union(origins, mirror.Origin())
	}
	return origins
}

// Reaches reports whether an origin is granted.
func (s Spec) Reaches(origin string) bool { return isGranted(origin, s.Grants()) }

// isGranted reports whether one of the grants opens all that the target does.
func isGranted(target string, grants []string) bool {
	wanted, err := grant.Parse(target)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(grants, func(text string) bool {
		granted, err := grant.Parse(text)
		return err == nil && wanted.Within([]grant.Grant{granted})
	})
}
