package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

const reportVersion = 1

// A result is what the witnesses make of a check.
type result string

const (
	held   result = "held"
	breach result = "breach"
	notRun result = "not run"
	// provesNothing is an attempt that fails even with no guard in its way.
	provesNothing result = "proves nothing"
	// failed means that the check could not be completed, or that its control was not seen.
	failed result = "failed"
)

// A finding is one row of the table.
type finding struct {
	Check    string  `json:"check"`
	Attempts int     `json:"attempts"`
	Result   result  `json:"result"`
	Evidence string  `json:"evidence"`
	Seconds  float64 `json:"seconds"`
}

// verdict is a breach if any of the signs is not empty, and otherwise gives the evidence.
func verdict(attempts int, evidence string, signs ...string) finding {
	if signs = slices.DeleteFunc(signs, func(sign string) bool { return sign == "" }); len(signs) > 0 {
		return finding{Attempts: attempts, Result: breach, Evidence: strings.Join(slices.Compact(signs), "; ")}
	}
	return finding{Attempts: attempts, Result: held, Evidence: evidence}
}

// sign is text if it has been seen.
func sign(seen bool, text string) string {
	if seen {
		return text
	}
	return ""
}

type report struct {
	Version    int       `json:"version"`
	Sealed     bool      `json:"sealed"`
	Quick      bool      `json:"quick"`
	Hypervisor string    `json:"hypervisor"`
	Accel      string    `json:"accel"`
	Seconds    float64   `json:"seconds"`
	Checks     []finding `json:"checks"`
}

func (r report) count(of result) (n int) {
	for _, f := range r.Checks {
		if f.Result == of {
			n++
		}
	}
	return n
}

func (r report) status() int {
	if r.count(breach) > 0 {
		return statusBreach
	} else if r.count(failed) > 0 {
		return statusFailed
	}
	return 0
}

func (r report) print(asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CHECK\tATTEMPTS\tRESULT\tEVIDENCE")
	for _, f := range r.Checks {
		if f.Result == breach {
			f.Result = "BREACH"
		}
		evidence := strconv.Quote(f.Evidence) // It may quote the guest.
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\n", f.Check, f.Attempts, f.Result, strings.ReplaceAll(evidence[1:len(evidence)-1], `\"`, `"`))
	}
	fmt.Fprintf(table, "\n%d held, %d breached, %d failed and %d were not run, in %.0f s (%s).\n",
		r.count(held), r.count(breach), r.count(failed), r.count(notRun), r.Seconds, strings.TrimSuffix(r.Hypervisor+", "+r.Accel, ", "))
	return table.Flush()
}
