package command

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/doctor"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Args: takes(0, 0), Example: "  quoll doctor --strict",
		Short: "Check the host, the jails, and what each running VM can reach",
	}
	asJSON := jsonFlag(cmd)
	strict := cmd.Flags().Bool("strict", false, "fail on a warning too")
	forMaintainers := cmd.Flags().Bool("report", false, "boot a trial VM too, and print what a maintainer needs, with nothing private")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var patient doctor.Patient
		patient.Limits, patient.LimitsErr = limits.Load()
		var err error
		if patient.Home, err = store.Open(); err != nil {
			return err
		}
		if *forMaintainers {
			return printReport(doctor.NewReport(cmd.Context(), patient, release), *asJSON)
		}
		vms, err := patient.Home.VMs()
		if err != nil {
			return err
		}
		running, err := verifyRunning(home{patient.Home, patient.Limits}, vms)
		patient.VerifyErr = err
		for _, vm := range running {
			patient.Running = append(patient.Running, doctor.VM{
				Name: vm.Name, Settings: vm.record.Settings, Session: vm.session, Processes: vm.status.Processes, Reports: vm.Processes,
			})
		}
		findings := doctor.Examine(cmd.Context(), patient)
		bad := slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Fail || *strict && f.Level == doctor.Warn })
		if *asJSON {
			return found(bad, printJSON(findings))
		}
		printFindings(findings)
		return found(bad, nil)
	}
	return cmd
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
		return printJSON(r)
	}
	fmt.Println(report.Escape(fmt.Sprintf("quoll %s %s, on %s", r.Version, r.Platform, cmp.Or(r.System, "an unknown system"))))
	printFindings(r.Findings)
	fmt.Println("QEMU'S LIBRARIES\n  " + report.Escape(strings.Join(r.Libraries, " ")))
	for i, boot := range r.Boots {
		outcome := "failed"
		if boot.Worked {
			outcome = "worked"
		}
		fmt.Printf("TRIAL BOOT %d %s\n", i+1, outcome)
		for line := range strings.Lines(boot.Said) {
			fmt.Println("  " + report.Escape(strings.TrimSpace(line)))
		}
		for _, call := range boot.Refused {
			fmt.Println("  refused: " + report.Escape(call))
		}
	}
	return nil
}
