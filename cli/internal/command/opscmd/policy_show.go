package opscmd

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/plan"
	"quoll/internal/policy/jail"
	planschema "quoll/schemas/plan"
	"quoll/schemas/settings"
)

func policyShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show [PROCESS]",
		Short:   "List all that a process may do on this machine, with the reasons",
		Example: "  quoll policy show netd",
		Args:    cmdutil.Takes(0, 1),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	arch := cmd.Flags().String("arch", runtime.GOARCH, "show the calls of `ARCH`: amd64 or arm64")
	typedOS := cmd.Flags().String("os", runtime.GOOS,
		"show the jails of `OS`: linux, or macos for the Seatbelt profiles")
	source := cmd.Flags().Bool("source", false, "print the process's policy file as it was built in")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		system, err := config.OneOf("linux", "darwin", "macos")(*typedOS)
		if err != nil {
			return fmt.Errorf("--os: %w", err)
		}
		switch {
		case system != "linux":
			return showProfiles(args, *asJSON)
		case *source:
			return showSource(args)
		default:
			return showPolicies(args, *arch, *asJSON)
		}
	}
	return cmd
}

type shownPolicy struct {
	Name        string       `json:"name"`
	File        string       `json:"file"`
	Arch        string       `json:"arch"`
	Digest      string       `json:"digest"`
	Entries     []jail.Entry `json:"entries"`
	TightenedBy []string     `json:"tightened_by"`
}

func showPolicies(args []string, arch string, asJSON bool) error {
	if !slices.Contains(jail.Architectures, arch) {
		return fmt.Errorf("--arch: give %s, not %q", strings.Join(jail.Architectures, " or "), arch)
	}
	hostLimits, err := limits.Load()
	if err != nil {
		return err
	}
	names := jail.Names
	if len(args) == 1 {
		names = []string{jail.For(args[0])}
	}
	var shown []shownPolicy
	for _, name := range names {
		policy, err := hostLimits.Policy(name)
		if err != nil {
			return err
		}
		entries := policy.Entries(arch)
		shown = append(shown, shownPolicy{
			Name:        name,
			File:        policy.File,
			Arch:        arch,
			Digest:      jail.Digest(entries),
			Entries:     entries,
			TightenedBy: append([]string{}, policy.TightenedBy...),
		})
	}
	if asJSON {
		return cmdutil.PrintJSON(shown)
	}
	for _, policy := range shown {
		if err := policy.print(); err != nil {
			return err
		}
	}
	return nil
}

// print gives conditions and reasons lines of their own, since both are long.
func (p shownPolicy) print() error {
	fmt.Printf("%s: %s on %s\ndigest %s\n", p.Name, p.File, p.Arch, p.Digest)
	for _, where := range p.TightenedBy {
		fmt.Println("tightened at", where)
	}
	table := cmdutil.Table{{}, {"KIND", "NAME", "DETAIL AND REASON"}}
	for _, e := range p.Entries {
		if e.Detail == "" {
			table.Add(e.Kind, e.Name, "# "+e.Why)
			continue
		}
		table.Add(e.Kind, e.Name, e.Detail)
		table.Add("", "", "# "+e.Why)
	}
	table.Add()
	return table.Print()
}

type shownProfile struct {
	Name    string `json:"name"`
	Digest  string `json:"digest"`
	Profile string `json:"profile"`
}

func showProfiles(names []string, asJSON bool) error {
	if len(names) == 0 {
		names = jail.SeatbeltNames
	} else if names[0] == planschema.Vmmd || names[0] == planschema.Hypervisor {
		names = []string{plan.PolicyOf(planschema.Vmmd, settings.VZ)} // On a Mac, vmmd is the hypervisor.
	}
	var shown []shownProfile
	for _, name := range names {
		text, err := jail.Seatbelt(name)
		if err != nil {
			return err
		}
		shown = append(shown, shownProfile{Name: name, Digest: jail.SeatbeltDigest(text), Profile: text})
	}
	if asJSON {
		return cmdutil.PrintJSON(shown)
	}
	for _, profile := range shown {
		fmt.Printf(";; %s: %s\n%s\n", profile.Name, profile.Digest, profile.Profile)
	}
	return nil
}

func showSource(args []string) error {
	if len(args) != 1 {
		return errors.New("--source needs the name of a process")
	}
	data, err := jail.Source(jail.For(args[0]))
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(data)
	return err
}
