package main

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
)

// runChecks runs the selected checks, prints the report, and returns the exit status.
func runChecks(opts options) (int, error) {
	selected, err := selectChecks(opts.only)
	if err != nil {
		return 0, err
	}
	lab := harness.New(opts.Config)
	defer lab.Close()

	results := &report.Report{
		Version:    report.Version,
		Sealed:     opts.Sealed,
		Quick:      opts.Quick,
		Hypervisor: opts.Hypervisor,
	}
	began := time.Now()
	for _, c := range selected {
		showProgress("quoll: checking " + c.name)
		if c.needsSeal && !opts.Sealed {
			evidence := "it needs a network namespace of its own: " + opts.unsealedReason
			results.Add(report.Finding{Check: c.name, Result: report.NotRun, Evidence: evidence})
			continue
		}
		results.Add(runCheck(lab, c))
	}
	showProgress("")
	results.Seconds = time.Since(began).Round(time.Second).Seconds()
	results.Accel = lab.Accel

	if opts.asJSON {
		return exitStatus(results), results.WriteJSON(os.Stdout)
	}
	return exitStatus(results), results.WriteTable(os.Stdout)
}

func runCheck(lab *harness.Lab, c check) report.Finding {
	lab.BeginCheck(c.name)
	began := time.Now()
	finding, err := c.run(lab)
	finding.Check = c.name
	finding.Seconds = time.Since(began).Round(100 * time.Millisecond).Seconds()
	if err != nil && finding.Result != report.Breach {
		finding.Result = report.Failed
		finding.Evidence = err.Error()
		lab.EndAttacker() // It may be in any state.
	}
	return finding
}

// showProgress replaces the terminal's current line, if stderr is a terminal.
func showProgress(text string) {
	if term.IsTerminal(2) {
		fmt.Fprint(os.Stderr, "\r\x1b[K", text)
	}
}

func exitStatus(results *report.Report) int {
	switch {
	case results.Count(report.Breach) > 0:
		return statusBreach
	case results.Count(report.Failed) > 0:
		return statusFailed
	default:
		return 0
	}
}
