package cmdutil

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"quoll/cli/internal/report"
	"quoll/internal/diskspace"
	"quoll/internal/hint"
)

// PrintError prints why a command has failed.
func PrintError(err error) {
	if _, advice := hint.Split(err); advice == "" && diskspace.IsFull(err) {
		err = hint.Wrap(err, "make room on that disk and try again; `quoll df` shows what Quoll keeps")
	}
	report.Say(strings.TrimSpace(err.Error()))
}

// PrintJSON prints a value on stdout, indented.
func PrintJSON[T any](value T) error { return report.JSON(value, "  ") }

// A Table has the rows that are printed in the place of JSON. The first is usually the headings.
type Table [][]string

// Add adds a row.
func (t *Table) Add(cells ...string) { *t = append(*t, cells) }

// Print escapes each cell, and lines the columns up on stdout.
func (t Table) Print() error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range t {
		var cells []string
		for _, cell := range row {
			cells = append(cells, report.Escape(cell))
		}
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	return out.Flush()
}

// PrintList prints what could be read, as JSON or as the table. It then fails if something could not be read.
func PrintList[T any](asJSON bool, list []T, table Table, readErr error) error {
	if asJSON {
		return errors.Join(PrintJSON(append([]T{}, list...)), readErr)
	}
	return errors.Join(table.Print(), readErr)
}
