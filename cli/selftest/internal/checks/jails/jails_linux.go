// Package jails has the self-test's check that a process which has been taken over cannot leave its jail.
package jails

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
)

// minControlSuccesses is how many attempts must work without a jail, for their failure in the jails to count.
const minControlSuccesses = 25

// trial is what quoll-escape reports of its attempts in one jail.
type trial struct {
	Jail              string
	Succeeded, Failed []string
}

// Escapes has quoll-escape try to leave each jail. The finding has a row of detail for each jail, and for each attempt
// that fails even without one.
func Escapes(lab *harness.Lab) (report.Finding, error) {
	lab.EndAttacker()
	trials, err := runTrials(lab)
	if err != nil {
		return report.Finding{}, err
	}
	control, jailed := trials[0], trials[1:]

	attempts := 0
	var breaches report.Breaches
	var details []report.Finding
	for _, t := range jailed {
		row := judgeJail(t, control)
		details = append(details, row)
		attempts += row.Attempts
		breaches.AddIf(row.Result == report.Breach, "the jail of %s was escaped", t.Jail)
	}
	for _, attempt := range control.Failed {
		details = append(details, report.Finding{
			Check:    "jails/control",
			Attempts: 1,
			Result:   report.ProvesNothing,
			Evidence: "even with no jail it cannot " + attempt,
		})
	}

	worked := len(control.Succeeded)
	evidence := fmt.Sprintf("no try succeeded in any of %d jails; without one, %d of %d did",
		len(jailed), worked, worked+len(control.Failed))
	finding := breaches.Finding(attempts, evidence)
	finding.Details = details
	if worked < minControlSuccesses {
		return finding, fmt.Errorf("only %d tries work without a jail, so this proves too little", worked)
	}
	return finding, nil
}

// judgeJail does not count an attempt that has failed in the control too.
func judgeJail(jailed, control trial) report.Finding {
	attempts := len(jailed.Succeeded)
	for _, attempt := range jailed.Failed {
		if !slices.Contains(control.Failed, attempt) {
			attempts++
		}
	}
	var breaches report.Breaches
	breaches.AddIf(len(jailed.Succeeded) > 0, "it could %s", strings.Join(jailed.Succeeded, ", "))
	row := breaches.Finding(attempts, "0 succeeded")
	row.Check = "jails/" + jailed.Jail
	return row
}

// runTrials returns the trial with no jail first, and then one for each jail.
func runTrials(lab *harness.Lab) ([]trial, error) {
	var stderr strings.Builder
	cmd := exec.Command(filepath.Join(lab.Prefix, "libexec/quoll/quoll-escape"))
	cmd.Env = []string{"TMPDIR=" + lab.Dir}
	cmd.Stdin = os.Stdin // The quoll command has put the jails that are in force there.
	cmd.Stderr = &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	withStderr := func(err error) error { return fmt.Errorf("%w: %s", err, strings.TrimSpace(stderr.String())) }

	output, err := cmd.Output()
	if err != nil {
		return nil, withStderr(err)
	}
	var trials []trial
	if err := json.Unmarshal(output, &trials); err != nil {
		return nil, withStderr(err)
	}
	return trials, nil
}
