package configure

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/preset"
	"quoll/cli/internal/registries"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
	"quoll/internal/policy/grant"
)

// Allow gives a VM more grants, at once and from now on.
func Allow(ctx context.Context, m vm.Manager, v store.VM, texts []string) error {
	return m.UpdateGrants(v, func(record *store.Record) (string, error) {
		s := &record.Settings
		added, err := NewExpander(m, *s, record.ImageDigest).Grants(ctx, texts)
		if err != nil {
			return "", err
		}
		if err := CheckGrants(m, added); err != nil {
			return "", err
		}
		added.GrantTo(s)
		s.Never = without(s.Never, added.Grants)
		return "allow " + strings.Join(added.Grants, " "), nil
	})
}

// CheckGrants holds new grants alone to the limits, so that a cap which a VM exceeds already is no reason to refuse.
func CheckGrants(m vm.Manager, added preset.Result) error {
	s := m.Limits.Defaults()
	added.GrantTo(&s)
	return m.Limits.Check(s)
}

// Never has a VM with --ask refuse a target from now on, without asking.
func Never(m vm.Manager, v store.VM, target string) error {
	return m.UpdateGrants(v, func(record *store.Record) (string, error) {
		record.Settings.Never = config.Union(record.Settings.Never, target)
		return "never " + target, nil
	})
}

// Revoke takes grants away from a VM, and closes the connections that they allowed.
func Revoke(ctx context.Context, m vm.Manager, v store.VM, texts []string) error {
	return m.UpdateGrants(v, func(record *store.Record) (string, error) {
		expander := NewExpander(m, record.Settings, record.ImageDigest)
		expander.presets.Image = unconfirmedImage{expander.presets.Image}
		revoked, err := removeGrants(ctx, expander, &record.Settings, texts)
		if err != nil {
			return "", err
		}
		warnStillOpen(record.Settings, revoked)
		return "revoke " + strings.Join(revoked, " "), nil
	})
}

// unconfirmedImage takes an image at its word, which is safe for a command that can only take away.
type unconfirmedImage struct{ preset.Image }

// Confirm implements preset.Image.
func (unconfirmedImage) Confirm(context.Context, string, []string) error { return nil }

func removeGrants(ctx context.Context, expander Expander, s *config.Spec, texts []string) ([]string, error) {
	before := *s
	var revoked []string
	for _, text := range texts {
		named, err := expander.Grants(ctx, []string{text})
		if err != nil {
			return nil, err
		}
		// The user's own settings may name another mirror by now, so the VM's is revoked too.
		for _, mirror := range before.Mirrors {
			if slices.Contains(named.Tools, mirror.Tool) {
				named.Grants = config.Union(named.Grants, mirror.Grant)
			}
		}
		held := slices.DeleteFunc(named.Grants, func(g string) bool { return !slices.Contains(before.Allow, g) })
		if len(held) == 0 {
			return nil, notGranted(before, text)
		}
		revoked = config.Union(revoked, held...)
		s.Allow = without(s.Allow, held)
		preset.Result{Tools: named.Tools}.GrantTo(s) // These tools now have no mirror.
	}
	s.Mirrors = s.ReachableMirrors()
	s.StorageRules = registries.DropUnusedStorage(s.StorageRules, s.Allow)
	return revoked, nil
}

func without(list, others []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return slices.Contains(others, item) })
}

func notGranted(s config.Spec, text string) error {
	if g, err := grant.Parse(text); err == nil {
		origin, _ := g.Origin()
		if slices.Contains(s.Implied(), origin) {
			return hint.New(origin+" is granted by a secret or an HTTP rule",
				"a secret's grant goes with it, by `quoll update NAME --unsecret VAR`; "+
					"a rule's lasts as long as the VM")
		}
	}
	if len(s.Allow) == 0 {
		return fmt.Errorf("the VM has no grant %s, nor any other", text)
	}
	return hint.Wrapf(fmt.Errorf("the VM has no grant %s", text),
		"a grant is revoked as it was given; it has %s", strings.Join(s.Allow, " "))
}

func warnStillOpen(s config.Spec, revoked []string) {
	for _, text := range revoked {
		gone, _ := grant.Parse(text) // Stored grants have been checked.
		for _, left := range s.Grants() {
			kept, _ := grant.Parse(left) // Likewise.
			if gone.Overlaps(kept) {
				report.Say(fmt.Sprintf("warning: %s still opens some or all of %s", left, text))
			}
		}
	}
}
