package limits

import (
	"errors"
	"fmt"
	"slices"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/internal/hint"
)

// Each setting's own cap is declared with it, in package config. This file applies those, and holds the
// settings that grant something by the way to the caps on grants and secrets too.

// Defaults returns the settings that a VM gets unless it asks for others, brought within the caps.
func (l Limits) Defaults() config.Spec {
	s := config.Defaults()
	l.caps.FitDefaults(&s)
	return s
}

// Check is the one test of settings against the caps. It names every setting that exceeds one.
func (l Limits) Check(s config.Spec) error {
	return l.refuse(slices.Concat(l.caps.Refusals(s), l.impliedRefusals(s)))
}

// CheckVolume tests a volume that is about to be made.
func (l Limits) CheckVolume(name string, bytes int64) error {
	s := config.Spec{DiskBytes: bytes, Volumes: []config.Volume{{Name: name, Guest: "/"}}}
	return l.refuse(l.caps.Only(config.KeyVolume, config.KeyDisk).Refusals(s))
}

// CheckClipboard tests whether a guest may be let write the clipboard.
func (l Limits) CheckClipboard() error {
	return l.refuse(l.caps.Only(config.KeyClipboard).Refusals(config.Spec{Clipboard: true}))
}

// CapMirrors takes the token from each mirror to which no secret may be bound. The mirror may still serve without one.
func (l Limits) CapMirrors(mirrors []config.Mirror) []config.Mirror {
	mirrors = slices.Clone(mirrors)
	for i, mirror := range mirrors {
		if !l.mayBindSecret(mirror.Origin()) {
			mirrors[i].Auth = ""
			mirrors[i].User = ""
		}
	}
	return mirrors
}

// CapStorageRules leaves out those for hosts that may not be granted. Only large files need them.
func (l Limits) CapStorageRules(rules []config.Rule) []config.Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(rule config.Rule) bool { return !l.mayGrant(rule.Origin) })
}

func (l Limits) mayGrant(origin string) bool {
	return len(l.caps.Only(config.KeyAllow).Refusals(config.Spec{Allow: []string{origin}})) == 0
}

func (l Limits) mayBindSecret(origin string) bool {
	s := config.Spec{Secrets: []config.Secret{{Origin: origin}}}
	return len(l.caps.Only(config.KeySecret).Refusals(s)) == 0
}

func (l Limits) impliedRefusals(s config.Spec) []setting.Refusal {
	var refusals []setting.Refusal
	requireGrant := func(origin, value string) {
		if !l.mayGrant(origin) {
			refusals = append(refusals, setting.Refusal{Key: config.KeyAllow, Value: value})
		}
	}
	for _, secret := range s.Secrets {
		requireGrant(secret.Origin, "--secret "+secret.String())
	}
	for _, signed := range s.AWS {
		requireGrant(signed.Origin, "--aws "+signed.String())
		// A profile is a key, so the cap on secrets holds for it unless it has one of its own.
		if !l.caps.Has(config.KeyAWS) && !l.mayBindSecret(signed.Origin) {
			refusals = append(refusals, setting.Refusal{Key: config.KeySecret, Value: "--aws " + signed.String()})
		}
	}
	for _, rule := range slices.Concat(s.HTTP, s.StorageRules) {
		requireGrant(rule.Origin, "an HTTP rule for "+rule.Origin)
	}
	for _, repository := range s.Git {
		requireGrant(repository.Origin, "--git "+repository.String())
	}
	for _, mirror := range s.KeyedMirrors() {
		if !l.mayBindSecret(mirror.Origin()) {
			refusals = append(refusals, setting.Refusal{Key: config.KeySecret, Value: "your token for " + mirror.Value})
		}
	}
	// A pin takes a granted name to any address, so a cap on grants would mean nothing without one on pins.
	if l.caps.Has(config.KeyAllow) && !l.caps.Has(config.KeyResolve) {
		for _, pin := range s.Resolve {
			value := "--resolve " + pin + ", since it caps grants and lists no resolve addresses"
			refusals = append(refusals, setting.Refusal{Key: config.KeyAllow, Value: value})
		}
	}
	return refusals
}

// refuse returns nil if there are no refusals.
func (l Limits) refuse(refusals []setting.Refusal) error {
	var errs []error
	for _, r := range refusals {
		errs = append(errs, fmt.Errorf("%s does not allow %s", l.file.Where("cap."+string(r.Key), 0), r.Value))
	}
	return hint.Wrap(errors.Join(errs...), "ask for less, or ask this machine's operator for more")
}

// AllowsOwnSetUp reports whether a user's own set-up may be copied into an agent's VM.
func (l Limits) AllowsOwnSetUp() bool {
	return len(l.caps.Only(config.KeyOwnSetUp).Refusals(config.Spec{OwnSetUp: "true"})) == 0
}
