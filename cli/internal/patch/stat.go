package patch

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"quoll/cli/internal/report"
)

// A Count is the size of a change to one file.
type Count struct {
	Added, Removed int
	Binary         bool
}

// CountHunks counts the lines of a patch that has no header.
func CountHunks(hunks string) (c Count) {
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

// A Row is one line of a diffstat. Its note follows the bar.
type Row struct {
	Name string
	Count
	Note string
}

// The widest that a diffstat's bar is, and that it pads a name to.
const barWidth, nameWidth = 30, 60

// Stat returns the lines of a diffstat as git prints it, with a row for the first few files and then the totals of all.
func Stat(rows []Row, most int) (lines []string) {
	var total Count
	widest, largest := 0, 1
	for i, row := range rows {
		total.Added, total.Removed = total.Added+row.Added, total.Removed+row.Removed
		if i < most {
			widest, largest = max(widest, utf8.RuneCountInString(report.Escape(row.Name))), max(largest, row.Added+row.Removed)
		}
	}
	bar := func(mark string, n int) string {
		if largest > barWidth && n > 0 {
			n = 1 + n*(barWidth-1)/largest
		}
		return strings.Repeat(mark, n)
	}
	for _, row := range rows[:min(most, len(rows))] {
		size := fmt.Sprintf("%*d %s%s", len(fmt.Sprint(largest)), row.Added+row.Removed, bar("+", row.Added), bar("-", row.Removed))
		if row.Binary {
			size = "Bin"
		}
		line := fmt.Sprintf(" %-*s | %s", min(widest, nameWidth), report.Escape(row.Name), strings.TrimRight(size, " "))
		lines = append(lines, line+report.Escape(row.Note))
	}
	if len(rows) > most {
		lines = append(lines, fmt.Sprint(" and ", len(rows)-most, " more"))
	}
	return append(lines, fmt.Sprintf(" %s changed, %s(+), %s(-)", report.Count(len(rows), "file"), report.Count(total.Added, "insertion"), report.Count(total.Removed, "deletion")))
}
