package report

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Version is the version of the report's JSON format.
const Version = 1

// Report is the outcome of a whole self-test.
type Report struct {
	Version    int       `json:"version"`
	Sealed     bool      `json:"sealed"`
	Quick      bool      `json:"quick"`
	Hypervisor string    `json:"hypervisor"`
	Accel      string    `json:"accel"`
	Seconds    float64   `json:"seconds"`
	Checks     []Finding `json:"checks"`
}

// Add appends a row, and then the rows of its details.
func (r *Report) Add(finding Finding) {
	r.Checks = append(r.Checks, finding)
	r.Checks = append(r.Checks, finding.Details...)
}

// Count returns how many rows have the result.
func (r *Report) Count(result Result) int {
	count := 0
	for _, finding := range r.Checks {
		if finding.Result == result {
			count++
		}
	}
	return count
}

// WriteJSON writes the report for programs.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// WriteTable writes the report for people.
func (r *Report) WriteTable(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CHECK\tATTEMPTS\tRESULT\tEVIDENCE")
	for _, finding := range r.Checks {
		result := finding.Result
		if result == Breach {
			result = "BREACH"
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\n", finding.Check, finding.Attempts, result, escape(finding.Evidence))
	}
	platform := strings.TrimSuffix(r.Hypervisor+", "+r.Accel, ", ")
	fmt.Fprintf(table, "\n%d held, %d breached, %d failed and %d were not run, in %.0f s (%s).\n",
		r.Count(Held), r.Count(Breach), r.Count(Failed), r.Count(NotRun), r.Seconds, platform)
	return table.Flush()
}

// escape makes a text safe for a terminal.
func escape(text string) string {
	quoted := strconv.Quote(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}
