package opscmd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/doctor"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/verify"
	"quoll/cli/internal/vm"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Check the host, the jails, and what each running VM can reach",
		Example: "  quoll doctor --strict",
		Args:    cmdutil.Takes(0, 0),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	strict := cmd.Flags().Bool("strict", false, "fail on a warning too")
	forMaintainers := cmd.Flags().Bool("report", false,
		"boot a trial VM too, and print what a maintainer needs, with nothing private")
	// A malformed limits.toml is one of its findings, so this does without WithManager.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		home, err := store.Open()
		if err != nil {
			return err
		}
		host := doctor.Input{Home: home}
		host.Limits, host.LimitsErr = limits.Load()
		if *forMaintainers {
			return printReport(doctor.NewReport(cmd.Context(), host, cmdutil.Release), *asJSON)
		}
		vms, err := home.VMs()
		if err != nil {
			return err
		}
		host.Running, host.VerifyErr = runningVMs(vm.Manager{Home: home, Limits: host.Limits}, vms)
		findings := doctor.Examine(cmd.Context(), host)
		failed := slices.ContainsFunc(findings, func(f doctor.Finding) bool {
			return f.Level == doctor.Fail || *strict && f.Level == doctor.Warn
		})
		if *asJSON {
			return checkStatus(failed, cmdutil.PrintJSON(findings))
		}
		printFindings(findings)
		return checkStatus(failed, nil)
	}
	return cmd
}

func runningVMs(m vm.Manager, vms []store.VM) ([]doctor.VM, error) {
	results, err := verify.Running(m, vms)
	var running []doctor.VM
	for _, result := range results {
		running = append(running, doctor.VM{
			Name:      result.Name,
			Settings:  result.Settings,
			RunState:  result.RunState,
			Processes: result.Status.Processes,
			Reports:   result.Processes,
		})
	}
	return running, err
}

func printFindings(findings []doctor.Finding) {
	for i, f := range findings {
		if i == 0 || findings[i-1].Wall != f.Wall {
			fmt.Println(strings.ToUpper(f.Wall))
		}
		fmt.Println(report.Escape(fmt.Sprintf("  %-4s  %s: %s", f.Level, f.Check, f.Text)))
		if f.Remedy != "" {
			fmt.Println(report.Escape("        remedy: " + f.Remedy))
		}
	}
}

func printReport(r doctor.Report, asJSON bool) error {
	if asJSON {
		return cmdutil.PrintJSON(r)
	}
	system := cmp.Or(r.System, "an unknown system")
	fmt.Println(report.Escape(fmt.Sprintf("quoll %s %s, on %s", r.Version, r.Platform, system)))
	printFindings(r.Findings)
	fmt.Println("QEMU'S LIBRARIES\n  " + report.Escape(strings.Join(r.Libraries, " ")))
	for i, trial := range r.Boots {
		outcome := "failed"
		if trial.Worked {
			outcome = "worked"
		}
		fmt.Printf("TRIAL BOOT %d %s\n", i+1, outcome)
		for line := range strings.Lines(trial.Stderr) {
			fmt.Println("  " + report.Escape(strings.TrimSpace(line)))
		}
		for _, call := range trial.Refused {
			fmt.Println("  refused: " + report.Escape(call))
		}
	}
	return nil
}
