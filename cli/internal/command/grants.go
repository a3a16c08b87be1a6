package command

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/preset"
	"quoll/cli/internal/report"
	"quoll/cli/internal/spec"
	"quoll/cli/internal/store"
	"quoll/policies/grant"
	"quoll/schemas/control"
)

func allowCommand() *cobra.Command {
	return &cobra.Command{
		Use: "allow NAME GRANT...", Short: "Let a VM reach more, at once and from now on",
		Example: "  quoll allow dev example.com @github", Args: takes(2, -1), RunE: changingGrants(addGrants),
	}
}

func addGrants(home home, s *spec.Spec, texts []string) ([]string, error) {
	added, err := home.expand(*s, texts)
	if err != nil {
		return nil, err
	}
	// Only what is new, so that a cap which the VM exceeds already is no reason to refuse.
	asked := home.limits.Defaults()
	asked.Allow, asked.Resolve = added.Grants, added.Pins
	s.Allow, s.Resolve = spec.Union(s.Allow, added.Grants...), spec.Union(s.Resolve, added.Pins...)
	s.Never = slices.DeleteFunc(s.Never, func(g string) bool { return slices.Contains(added.Grants, g) })
	return added.Grants, home.limits.Check(asked)
}

func revokeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke NAME GRANT...", Short: "Take grants away, and close the connections that they allowed",
		Example: "  quoll revoke dev example.com", Args: takes(2, -1),
		RunE: changingGrants(func(home home, s *spec.Spec, texts []string) (gone []string, _ error) {
			had := *s
			s.Allow = slices.Clone(s.Allow)
			for _, text := range texts {
				named, err := home.expand(*s, []string{text})
				if err != nil {
					return nil, err
				}
				held := slices.DeleteFunc(named.Grants, func(g string) bool { return !slices.Contains(had.Allow, g) })
				if len(held) == 0 {
					return nil, notGranted(had, text)
				}
				gone = spec.Union(gone, held...)
				s.Allow = slices.DeleteFunc(s.Allow, func(g string) bool { return slices.Contains(held, g) })
			}
			warnStillOpen(*s, gone)
			return gone, nil
		}),
	}
}

func notGranted(s spec.Spec, text string) error {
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

func warnStillOpen(s spec.Spec, gone []string) {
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
type grantEdit func(home, *spec.Spec, []string) (changed []string, _ error)

func changingGrants(edit grantEdit) func(*cobra.Command, []string) error {
	return withHome(func(home home, cmd *cobra.Command, args []string) error {
		vm, err := home.VM(args[0])
		if err != nil {
			return err
		}
		return changeGrants(home, vm, cmd.Name(), edit, args[1:]...)
	})
}

// changeGrants stores an edit of a VM's grants, and then brings the VM to it if it runs.
func changeGrants(home home, vm store.VM, verb string, edit grantEdit, texts ...string) error {
	turn, record, err := takeTurn(vm)
	if err != nil {
		return err
	}
	defer turn.Close()
	changed, err := edit(home, &record.Settings, texts)
	if err == nil {
		err = vm.Save(record)
	}
	if err != nil {
		return err
	}
	note := verb + " " + strings.Join(changed, " ")
	running, err := client.IfRunning(vm, func(session store.Session) error { return boot.ChangeGrants(vm, session, record.Settings, note) })
	if err != nil {
		return fmt.Errorf("the change is stored, but %s may still run with its old grants: %w\nhint: stop it and start it again", vm.Name, err)
	} else if !running {
		home.note(vm.Name, record.ID, control.Event{Kind: control.EventChange, Reason: note})
	}
	return nil
}

// expand gives grants their one spelling, and says what each preset stands for.
func (h home) expand(s spec.Spec, texts []string) (all preset.Result, _ error) {
	all.Grants = []string{}
	for _, text := range texts {
		if !preset.Is(text) {
			g, err := grant.Parse(text)
			if err != nil {
				return all, err
			}
			all.Grants = spec.Union(all.Grants, g.String())
			continue
		}
		result, err := h.presets(s).Expand(text)
		if err != nil {
			return all, err
		}
		report.Say(fmt.Sprintf("%s is %s", strings.TrimSpace(text), result))
		all.Grants, all.Pins = spec.Union(all.Grants, result.Grants...), spec.Union(all.Pins, result.Pins...)
	}
	return all, nil
}

func (h home) presets(s spec.Spec) preset.Machine {
	return preset.Machine{File: h.ConfigPath("presets.toml"), State: h.DataFolder(), Projects: projects(s)}
}

// projects are the folders that this VM's guest can write, and the caller's, which another's may have.
// The caller's is none if it is the home folder, lies above that, or is one of its hidden folders.
func projects(s spec.Spec) hosttool.Projects {
	folders := s.WritableFolders()
	for _, share := range s.Clones() {
		folders = append(folders, share.Host)
	}
	userHome, _ := filepath.EvalSymlinks(os.Getenv("HOME"))
	here, err := realFolder()
	_, above := spec.Within(here, userHome)
	if rest, _ := spec.Within(userHome, here); err == nil && !above && here != "/" && (!strings.HasPrefix(rest, ".") || strings.HasPrefix(rest, "..")) {
		folders = append(folders, here)
	}
	return folders
}
