package opscmd

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/report"
	"quoll/cli/internal/verify"
	"quoll/cli/internal/vm"
	"quoll/internal/policy/jail"
	"quoll/internal/readfile"
)

func policyCommand() *cobra.Command {
	return cmdutil.Parent("policy", "Read, check, compare and verify the jails",
		policyShowCommand(), policyCheckCommand(), policyDiffCommand(), verifyCommand())
}

// limitsTable matches a heading that only a limits file has.
var limitsTable = regexp.MustCompile(`(?m)^\s*\[+\s*(cap|require|tighten|journal)\s*\]`)

// A verdict is what `policy check` finds.
type verdict struct {
	Kind   string   `json:"kind"`
	Errors []string `json:"errors"`
}

func checkFile(name string, data []byte) verdict {
	v := verdict{Kind: "policy", Errors: []string{}}
	var err error
	if strings.HasSuffix(name, "limits.toml") || limitsTable.Match(data) {
		v.Kind = "limits"
		_, err = limits.Parse(name, data)
	} else {
		_, err = jail.Parse(name, data)
	}
	if err != nil {
		v.Errors = strings.Split(err.Error(), "\n")
	}
	return v
}

func policyCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check FILE",
		Short:   "Check a policy file or a limits file, and say where it is wrong",
		Example: "  quoll policy check /etc/quoll/limits.toml",
		Args:    cmdutil.Takes(1, 1),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		data, err := readfile.FileOrPipe(args[0], readfile.MaxSettings)
		if err != nil {
			return err
		}
		v := checkFile(args[0], data)
		isWrong := len(v.Errors) > 0
		if *asJSON {
			return checkStatus(isWrong, cmdutil.PrintJSON(v))
		}
		for _, problem := range v.Errors {
			report.Say(problem)
		}
		if !isWrong {
			fmt.Printf("%s is a valid %s file\n", args[0], v.Kind)
		}
		return checkStatus(isWrong, nil)
	}
	return cmd
}

// readPolicy takes a built-in policy's name, or a file's path.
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

func policyDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "diff A B",
		Short:   "Say what going from policy A to B widens; each is a file or a built-in's name",
		Example: "  quoll policy diff netd ./netd.toml",
		Args:    cmdutil.Takes(2, 2),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		before, beforeErr := readPolicy(args[0])
		after, afterErr := readPolicy(args[1])
		if err := errors.Join(beforeErr, afterErr); err != nil {
			return err
		}
		changes := jail.Diff(before, after)
		widens := len(changes) > 0 && changes[0].Effect == jail.Widens // Those are sorted first.
		if *asJSON {
			return checkStatus(widens, cmdutil.PrintJSON(changes))
		}
		var table cmdutil.Table
		for _, c := range changes {
			sign := "-"
			if c.Added {
				sign = "+"
			}
			entry := strings.TrimSpace(fmt.Sprintf("%s %s %s %s", sign, c.Kind, c.Name, c.Detail))
			table.Add(c.Effect, entry, c.Where, c.Why)
		}
		if !widens {
			table.Add("nothing is widened")
		}
		return checkStatus(widens, table.Print())
	}
	return cmd
}

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:                   "verify NAME|--all",
		Short:                 "Compare a running VM's processes with their policies, through /proc",
		Example:               "  quoll policy verify dev",
		Args:                  cmdutil.Takes(0, 1),
		ValidArgsFunction:     cmdutil.VMNames,
		DisableFlagsInUseLine: true,
	}
	asJSON := cmdutil.JSONFlag(cmd)
	all := cmd.Flags().Bool("all", false, "verify every running VM")
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		if *all == (len(args) == 1) {
			return cmdutil.UsageError(cmd)
		}
		vms, err := cmdutil.NamedOrAll(m, args)
		if err != nil {
			return err
		}
		results, err := verify.Running(m, vms)
		if err != nil {
			return err
		}
		if len(results) == 0 && !*all {
			return vm.NotRunning(args[0])
		}
		differs := slices.ContainsFunc(results, verify.Result.Differs)
		if *asJSON {
			return checkStatus(differs, cmdutil.PrintJSON(results))
		}
		return checkStatus(differs, verifyTable(results).Print())
	})
	return cmd
}

func verifyTable(results []verify.Result) cmdutil.Table {
	table := cmdutil.Table{{"VM", "PROCESS", "PID", "FINDING"}}
	for _, result := range results {
		for _, process := range result.Processes {
			pid := fmt.Sprint(process.Pid)
			for _, difference := range process.Differences {
				table.Add(result.Name, process.Role, pid, "DIFFERS: "+difference)
			}
			if len(process.Differences) == 0 {
				table.Add(result.Name, process.Role, pid, "matches its policy")
			}
			table.Add("", "", "", "/proc does not show "+strings.Join(process.Unseen, "; "))
		}
	}
	return table
}
