package command

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/report"
	"quoll/internal/policy/jail"
	"quoll/internal/readfile"
	"quoll/schemas/plan"
	"quoll/schemas/settings"
)

// statusFound says that a check ran, and found something wrong.
const statusFound = exitStatus(1)

func policyCommand() *cobra.Command {
	return group("policy", "Read, check, compare and verify the jails", showCommand(), checkCommand(), diffCommand(), verifyCommand())
}

type shownPolicy struct {
	Name    string       `json:"name"`
	File    string       `json:"file"`
	Arch    string       `json:"arch"`
	Digest  string       `json:"digest"`
	Entries []jail.Entry `json:"entries"`

	TightenedBy []string `json:"tightened_by"`
}

func showCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show [PROCESS]", Args: takes(0, 1), Example: "  quoll policy show netd",
		Short: "List all that a process may do on this machine, with the reasons",
	}
	asJSON := jsonFlag(cmd)
	arch := cmd.Flags().String("arch", runtime.GOARCH, "show the calls of `ARCH`: amd64 or arm64")
	system := cmd.Flags().String("os", runtime.GOOS, "show the jails of `OS`: linux, or macos for the Seatbelt profiles")
	source := cmd.Flags().Bool("source", false, "print the process's policy file as it was built in")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if chosen, err := config.OneOf("linux", "darwin", "macos")(*system); err != nil {
			return fmt.Errorf("--os: %w", err)
		} else if chosen != "linux" {
			return printProfiles(args, *asJSON)
		} else if *source {
			return printSource(args)
		}
		if !slices.Contains(jail.Architectures, *arch) {
			return fmt.Errorf("--arch: give %s, not %q", strings.Join(jail.Architectures, " or "), *arch)
		}
		l, err := limits.Load()
		if err != nil {
			return err
		}
		names := jail.Names
		if len(args) == 1 {
			names = []string{jail.For(args[0])}
		}
		var shown []shownPolicy
		for _, name := range names {
			p, err := l.Policy(name)
			if err != nil {
				return err
			}
			entries := p.Entries(*arch)
			shown = append(shown, shownPolicy{name, p.File, *arch, jail.Digest(entries), entries, append([]string{}, p.TightenedBy...)})
		}
		if *asJSON {
			return printJSON(shown)
		}
		return printPolicies(shown)
	}
	return cmd
}

func printProfiles(names []string, asJSON bool) error {
	type shownProfile struct {
		Name    string `json:"name"`
		Digest  string `json:"digest"`
		Profile string `json:"profile"`
	}
	if len(names) == 0 {
		names = jail.SeatbeltNames
	} else if names[0] == plan.Vmmd || names[0] == plan.Hypervisor {
		names = []string{boot.PolicyOf(plan.Vmmd, settings.VZ)}
	}
	var shown []shownProfile
	for _, name := range names {
		text, err := jail.Seatbelt(name)
		if err != nil {
			return err
		} else if shown = append(shown, shownProfile{name, jail.SeatbeltDigest(text), text}); !asJSON {
			fmt.Printf(";; %s: %s\n%s\n", name, jail.SeatbeltDigest(text), text)
		}
	}
	if asJSON {
		return printJSON(shown)
	}
	return nil
}

func printSource(args []string) error {
	if len(args) != 1 {
		return errors.New("--source needs the name of a process")
	}
	data, err := jail.Source(jail.For(args[0]))
	if err == nil {
		_, err = os.Stdout.Write(data)
	}
	return err
}

// printPolicies gives conditions and reasons lines of their own, since both are long.
func printPolicies(policies []shownPolicy) error {
	for _, p := range policies {
		fmt.Printf("%s: %s on %s\ndigest %s\n", p.Name, p.File, p.Arch, p.Digest)
		for _, where := range p.TightenedBy {
			fmt.Println("tightened at", where)
		}
		rows := [][]string{{}, {"KIND", "NAME", "DETAIL AND REASON"}}
		for _, e := range p.Entries {
			if e.Detail == "" {
				rows = append(rows, []string{e.Kind, e.Name, "# " + e.Why})
			} else {
				rows = append(rows, []string{e.Kind, e.Name, e.Detail}, []string{"", "", "# " + e.Why})
			}
		}
		if err := printTable(append(rows, nil)); err != nil {
			return err
		}
	}
	return nil
}

var limitsTable = regexp.MustCompile(`(?m)^\s*\[+\s*(cap|require|tighten|journal)\s*\]`)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "check FILE", Args: takes(1, 1), Example: "  quoll policy check /etc/quoll/limits.toml",
		Short: "Check a policy file or a limits file, and say where it is wrong",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		data, err := readfile.FileOrPipe(args[0], readfile.MaxSettings)
		if err != nil {
			return err
		}
		verdict := struct {
			Kind   string   `json:"kind"`
			Errors []string `json:"errors"`
		}{"policy", []string{}}
		if strings.HasSuffix(args[0], "limits.toml") || limitsTable.Match(data) {
			verdict.Kind = "limits"
			_, err = limits.Parse(args[0], data)
		} else {
			_, err = jail.Parse(args[0], data)
		}
		if err != nil {
			verdict.Errors = strings.Split(err.Error(), "\n")
		}
		if *asJSON {
			return found(err != nil, printJSON(verdict))
		}
		for _, problem := range verdict.Errors {
			report.Say(problem)
		}
		if err == nil {
			fmt.Printf("%s is a valid %s file\n", args[0], verdict.Kind)
		}
		return found(err != nil, nil)
	}
	return cmd
}

// found ends a check whose findings have been printed, or have failed to be.
func found(something bool, printing error) error {
	if something && printing == nil {
		return statusFound
	}
	return printing
}

// readPolicy takes a built-in policy's name, or a file.
func readPolicy(name string) (*jail.Policy, error) {
	if !strings.ContainsAny(name, "./") {
		return jail.Load(jail.For(name))
	}
	data, err := readfile.FileOrPipe(name, readfile.MaxSettings)
	if err != nil {
		return nil, err
	}
	return jail.Parse(name, data)
}

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "diff A B", Args: takes(2, 2), Example: "  quoll policy diff netd ./netd.toml",
		Short: "Say what going from policy A to B widens; each is a file or a built-in's name",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		a, aErr := readPolicy(args[0])
		b, bErr := readPolicy(args[1])
		if err := errors.Join(aErr, bErr); err != nil {
			return err
		}
		changes := jail.Diff(a, b)
		widens := len(changes) > 0 && changes[0].Effect == jail.Widens
		if *asJSON {
			return found(widens, printJSON(changes))
		}
		var rows [][]string
		for _, c := range changes {
			sign := map[bool]string{true: "+ ", false: "- "}[c.Added]
			rows = append(rows, []string{c.Effect, strings.TrimSpace(sign + c.Kind + " " + c.Name + " " + c.Detail), c.Where, c.Why})
		}
		if !widens {
			rows = append(rows, []string{"nothing is widened"})
		}
		return found(widens, printTable(rows))
	}
	return cmd
}
