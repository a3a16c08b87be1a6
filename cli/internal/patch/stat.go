package patch

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"quoll/cli/internal/report"
)

// Count is the size of the change to one file, in lines. A binary file has no lines.
type Count struct {
	Added, Removed int
	Binary         bool
}

func (c Count) lines() int { return c.Added + c.Removed }

// CountHunks counts the changed lines of a patch that has no header.
func CountHunks(hunks string) Count {
	var c Count
	for line := range strings.Lines(hunks) {
		switch line[0] {
		case '+':
			c.Added++
		case '-':
			c.Removed++
		}
	}
	return c
}

// Row is one file's line in a diffstat. Its note follows the bar.
type Row struct {
	Name string
	Count
	Note string
}

const (
	maxBarWidth = 30
	// maxNamePadding is the width to which names are padded at most. A longer name is not cut.
	maxNamePadding = 60
)

// Stat returns the escaped lines of a diffstat as git prints it: up to maxRows rows, and then the totals of all.
func Stat(rows []Row, maxRows int) []string {
	shown := rows[:min(maxRows, len(rows))]
	nameWidth, largest := 0, 1
	for _, row := range shown {
		nameWidth = max(nameWidth, utf8.RuneCountInString(report.Escape(row.Name)))
		largest = max(largest, row.lines())
	}
	nameWidth = min(nameWidth, maxNamePadding)

	var lines []string
	for _, row := range shown {
		name, note := report.Escape(row.Name), report.Escape(row.Note)
		lines = append(lines, fmt.Sprintf(" %-*s | %s%s", nameWidth, name, row.graph(largest), note))
	}
	if len(rows) > maxRows {
		lines = append(lines, fmt.Sprint(" and ", len(rows)-maxRows, " more"))
	}
	return append(lines, totals(rows))
}

// graph returns the number of lines and their bar, scaled so that a change of the largest size fits.
func (c Count) graph(largest int) string {
	if c.Binary {
		return "Bin"
	}
	bar := func(mark string, n int) string {
		if largest > maxBarWidth && n > 0 {
			n = 1 + n*(maxBarWidth-1)/largest
		}
		return strings.Repeat(mark, n)
	}
	digits := len(strconv.Itoa(largest))
	return strings.TrimRight(fmt.Sprintf("%*d %s%s", digits, c.lines(), bar("+", c.Added), bar("-", c.Removed)), " ")
}

func totals(rows []Row) string {
	var added, removed int
	for _, row := range rows {
		added += row.Added
		removed += row.Removed
	}
	return fmt.Sprintf(" %s changed, %s(+), %s(-)",
		report.Count(len(rows), "file"), report.Count(added, "insertion"), report.Count(removed, "deletion"))
}
