package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/preset"
	"quoll/cli/internal/registries"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/internal/policy/grant"
)

func allowCommand() *cobra.Command {
	return &cobra.Command{
		Use: "allow NAME GRANT...", Short: "Let a VM reach more, at once and from now on",
		Example: "  quoll allow dev example.com @github", Args: takes(2, -1), RunE: changingGrants(addGrants),
	}
}

func addGrants(ctx context.Context, home home, record *store.Record, texts []string) ([]string, error) {
	s := &record.Settings
	added, err := home.expand(ctx, home.presets(*s, record.ImageDigest), texts)
	if err != nil {
		return nil, err
	}
	// Only what is new, so that a cap which the VM exceeds already is no reason to refuse.
	asked := home.limits.Defaults()
	added.GrantTo(&asked)
	added.GrantTo(s)
	s.Never = slices.DeleteFunc(s.Never, func(g string) bool { return slices.Contains(added.Grants, g) })
	return added.Grants, home.limits.Check(asked)
}

func revokeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke NAME GRANT...", Short: "Take grants away, and close the connections that they allowed",
		Example: "  quoll revoke dev example.com", Args: takes(2, -1),
		RunE: changingGrants(removeGrants),
	}
}

// anyAnswer takes an image at its word, which is safe for a command that can only take away.
type anyAnswer struct{ preset.Image }

// Confirm implements preset.Image.
func (anyAnswer) Confirm(context.Context, string, []string) error { return nil }

func removeGrants(ctx context.Context, home home, record *store.Record, texts []string) (gone []string, _ error) {
	s, had := &record.Settings, record.Settings
	s.Allow = slices.Clone(s.Allow)
	presets := home.presets(had, record.ImageDigest)
	presets.Image = anyAnswer{presets.Image}
	for _, text := range texts {
		named, err := home.expand(ctx, presets, []string{text})
		if err != nil {
			return nil, err
		}
		for _, mirror := range had.Mirrors {
			if slices.Contains(named.Tools, mirror.Tool) {
				named.Grants = config.Union(named.Grants, mirror.Grant) // The user's settings may have changed since.
			}
		}
		held := slices.DeleteFunc(named.Grants, func(g string) bool { return !slices.Contains(had.Allow, g) })
		if len(held) == 0 {
			return nil, notGranted(had, text)
		}
		gone = config.Union(gone, held...)
		s.Allow = slices.DeleteFunc(s.Allow, func(g string) bool { return slices.Contains(held, g) })
		preset.Result{Tools: named.Tools}.GrantTo(s)
	}
	s.Mirrors = s.ReachableMirrors()
	s.StorageRules = registries.DropUnusedStorage(s.StorageRules, s.Allow)
	warnStillOpen(*s, gone)
	return gone, nil
}

func notGranted(s config.Spec, text string) error {
	if g, err := grant.Parse(text); err == nil {
		if origin, _ := g.Origin(); slices.Contains(s.Implied(), origin) {
			return fmt.Errorf("%s is granted by a secret or an HTTP rule\nhint: a secret's grant goes with it, by `quoll update NAME --unsecret VAR`; a rule's lasts as long as the VM", origin)
		}
	}
	if len(s.Allow) == 0 {
		return fmt.Errorf("the VM has no grant %s, nor any other", text)
	}
	return fmt.Errorf("the VM has no grant %s\nhint: a grant is revoked as it was given; it has %s", text, strings.Join(s.Allow, " "))
}

func warnStillOpen(s config.Spec, gone []string) {
	for _, text := range gone {
		g, _ := grant.Parse(text) // These are all stored grants.
		for _, left := range s.Grants() {
			if other, _ := grant.Parse(left); g.Overlaps(other) {
				report.Say(fmt.Sprintf("warning: %s still opens some or all of %s", left, text))
			}
		}
	}
}

// A grantEdit changes settings by the grants that were typed.
type grantEdit func(context.Context, home, *store.Record, []string) (changed []string, _ error)

func changingGrants(edit grantEdit) func(*cobra.Command, []string) error {
	return withHome(func(home home, cmd *cobra.Command, args []string) error {
		vm, err := home.VM(args[0])
		if err != nil {
			return err
		}
		return changeGrants(cmd.Context(), home, vm, cmd.Name(), edit, args[1:]...)
	})
}

// changeGrants stores an edit of a VM's grants, and then brings the VM to it if it runs.
func changeGrants(ctx context.Context, home home, vm store.VM, verb string, edit grantEdit, texts ...string) error {
	turn, record, err := takeTurn(vm)
	if err != nil {
		return err
	}
	defer turn.Close()
	changed, err := edit(ctx, home, &record, texts)
	if err == nil {
		err = vm.Save(record)
	}
	if err != nil {
		return err
	}
	note := verb + " " + strings.Join(changed, " ")
	machine, err := home.machine(record)
	if err != nil {
		return err
	}
	running, err := client.IfRunning(vm, func(session store.Session) error { return machine.ChangeGrants(vm, session, note) })
	if err != nil {
		return fmt.Errorf("the change is stored, but %s may still run with its old grants: %w\nhint: stop it and start it again", vm.Name, err)
	} else if !running {
		home.note(vm.Name, record.ID, audit.Event{Kind: audit.EventChange, Reason: note})
	}
	return nil
}
