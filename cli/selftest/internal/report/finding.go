// Package report holds the results of the self-test's checks, and prints them. Evidence may quote the guest, so it is
// escaped on the way out.
package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Result is what the witnesses make of a check.
type Result string

const (
	// Held means that no witness saw a breach.
	Held Result = "held"
	// Breach means that an attempt got past a guard.
	Breach Result = "breach"
	// NotRun means that this host lacks something that the check needs.
	NotRun Result = "not run"
	// ProvesNothing marks an attempt that fails even with no guard in its way.
	ProvesNothing Result = "proves nothing"
	// Failed means that the check could not be completed, or that its control was not seen.
	Failed Result = "failed"
)

// Finding is one row of the report.
type Finding struct {
	Check    string  `json:"check"`
	Attempts int     `json:"attempts"`
	Result   Result  `json:"result"`
	Evidence string  `json:"evidence"`
	Seconds  float64 `json:"seconds"`

	// Details become rows of their own, after this one.
	Details []Finding `json:"-"`
}

// Breaches collects what a check has seen get past a guard.
type Breaches []string

// AddIf records a breach if it has been seen.
func (b *Breaches) AddIf(seen bool, format string, args ...any) {
	if seen {
		*b = append(*b, fmt.Sprintf(format, args...))
	}
}

// Finding returns a row that lists the breaches. If there are none, the check held, and the row gives the evidence.
func (b Breaches) Finding(attempts int, evidence string) Finding {
	if len(b) > 0 {
		distinct := slices.Compact(slices.Clone(b))
		return Finding{Attempts: attempts, Result: Breach, Evidence: strings.Join(distinct, "; ")}
	}
	return Finding{Attempts: attempts, Result: Held, Evidence: evidence}
}

// Inconclusive returns the error of a check whose control failed. The control is an honest attempt that must succeed,
// for the failure of the hostile ones to mean anything.
func Inconclusive(reason string) error {
	return errors.New(reason + ", so this proves nothing")
}
