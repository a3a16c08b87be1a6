// Package usage sums the ledgers in which supervisors keep the tokens that their VMs have used.
// A model's name is the word of its provider, and must be escaped before it is shown.
package usage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/config/tokens"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/journalstore"
	"quoll/internal/audit"
)

// A Row is what one VM has used of one model at one host.
type Row struct {
	VM    string `json:"vm"`
	Host  string `json:"host"`
	Model string `json:"model"`
	audit.Counts
}

// A Filter picks the lines of a ledger. The zero Filter picks all.
type Filter struct {
	// VMID, if set, keeps to one of the VMs that have had a name.
	VMID  string
	Since time.Time
}

// Read returns the rows of one journal's ledger, in order.
func Read(journal journalstore.Journal, filter Filter) ([]Row, error) {
	lines, _, err := journal.ReadLedger(&journalstore.Cursor{})
	sums := map[Row]audit.Counts{}
	for _, line := range lines {
		if filter.VMID != "" && line.VMID != filter.VMID || line.Time < filter.Since.Unix() {
			continue
		}
		host := strings.TrimSuffix(line.Host, ":443")
		key := Row{VM: journal.VMName(), Host: host, Model: cmp.Or(line.Model, "unknown")}
		sums[key] = sums[key].Plus(line.Counts)
	}
	return rowsOf(sums), err
}

// rowsOf leaves out what has been taken back.
func rowsOf(sums map[Row]audit.Counts) []Row {
	rows := []Row{}
	for row, counts := range sums {
		row.Counts = counts
		if counts.Requests > 0 {
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Model, b.Model))
	})
	return rows
}

// Total sums the rows.
func Total(rows []Row) (total audit.Counts) {
	for _, row := range rows {
		total = total.Plus(row.Counts)
	}
	return total
}

// A Span is what a VM has used between two moments.
type Span struct {
	Rows []Row
	// Spent is what counts against the VM's budget at the end, from all its runs.
	Spent int64
	// Err says why some of the ledger could not be read.
	Err error
}

// Watch returns a function that says what a VM has used since now.
func Watch(journal journalstore.Journal, vmID string) (sinceThen func() Span) {
	before, _ := Read(journal, Filter{VMID: vmID}) // The second reading meets the same failure.
	return func() Span {
		after, err := Read(journal, Filter{VMID: vmID})
		sums := map[Row]audit.Counts{}
		for _, row := range after {
			sums[row.key()] = row.Counts
		}
		for _, row := range before {
			sums[row.key()] = sums[row.key()].Minus(row.Counts)
		}
		return Span{Rows: rowsOf(sums), Spent: Total(after).Spent(), Err: err}
	}
}

func (r Row) key() Row { return Row{VM: r.VM, Host: r.Host, Model: r.Model} }

// Say tells the user of a span in which a model was used.
func (s Span) Say(budget tokens.Budget) {
	report.Warn(s.Err)
	if len(s.Rows) == 0 {
		return
	}
	total := Total(s.Rows)
	message := fmt.Sprintf("%s used %s tokens: %s in, %s out, %s read from the cache, %s written to it",
		report.Count(int(total.Requests), "model request"), tokens.Round(total.Known()), tokens.Round(total.Input),
		tokens.Round(total.Output), tokens.Round(total.CacheRead), tokens.Round(total.CacheWrite))
	if total.Known() == 0 && total.Unknown > 0 {
		message = report.Count(int(total.Requests), "model request") + " used an unknown number of tokens"
	} else if total.Unknown > 0 {
		message += fmt.Sprintf("\nthe counts of %d of them are unknown, and come on top", total.Unknown)
	}
	if budget.Limit() > 0 {
		message += "\n" + DescribeBudget(s.Rows[0].VM, s.Spent, budget)
	}
	report.Say(message)
}

// DescribeBudget says how much of its budget a VM has used.
func DescribeBudget(name string, spent int64, budget tokens.Budget) string {
	return fmt.Sprintf("%s has used %s of its budget of %s", name, tokens.Round(spent), budget)
}
