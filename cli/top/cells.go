package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rivo/tview"

	"quoll/cli/internal/ask"
	"quoll/cli/internal/config"
	"quoll/cli/internal/config/tokens"
	"quoll/cli/internal/dashboard"
	"quoll/cli/internal/report"
)

// maxFolder is the width of that column. A longer path loses its start.
const maxFolder = 28

var columns = []struct {
	title string
	align int
}{
	{"NAME", tview.AlignLeft}, {"STATE", tview.AlignLeft}, {"ASKS", tview.AlignRight}, {"DENIED", tview.AlignRight},
	{"CPU", tview.AlignRight}, {"MEMORY", tview.AlignRight}, {"TOKENS", tview.AlignRight},
	{"FOLDER", tview.AlignLeft}, {"WAITING", tview.AlignLeft},
}

// cellsOf returns the escaped texts of the table, under its headings.
func cellsOf(rows []dashboard.Row) [][]string {
	var headings []string
	for _, column := range columns {
		headings = append(headings, column.title)
	}
	cells := [][]string{headings}
	for _, row := range rows {
		var cpu, memory string
		if row.MemoryBytes > 0 {
			cpu = fmt.Sprintf("%.0f%%", row.CPUPercent)
			memory = fmt.Sprint(row.MemoryBytes>>20, "M")
		}
		cells = append(cells, []string{
			row.Name, report.Escape(row.State), countOrBlank(len(row.Questions)), countOrBlank(len(row.Denials)),
			cpu, memory, tokensOf(row), report.Escape(shortFolder(row.Folder)), report.Escape(row.Waiting),
		})
	}
	return cells
}

func countOrBlank(count int) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprint(count)
}

// tokensOf marks a count that includes an estimate with ~.
func tokensOf(row dashboard.Row) string {
	if row.Tokens == 0 && row.TokenBudget == 0 {
		return ""
	}
	text := tokens.Round(row.Tokens)
	if row.UnknownRequests > 0 {
		text = "~" + text
	}
	if row.TokenBudget > 0 {
		text += "/" + tokens.Budget(row.TokenBudget).String()
	}
	return text
}

func shortFolder(folder string) string {
	if rest, isInHome := config.Within(os.Getenv("HOME"), folder); isInHome && folder != "" {
		folder = "~/" + rest
	}
	if letters := []rune(folder); len(letters) > maxFolder {
		return "…" + string(letters[len(letters)-maxFolder+1:])
	}
	return folder
}

// detailsOf returns the escaped lines about one VM, the most pressing first.
func detailsOf(row dashboard.Row) string {
	lines := []string{"", strings.TrimSpace(row.Name + "  " + row.Folder)}
	for _, q := range row.Questions {
		lines = append(lines, "  asks     "+describeTarget(q))
	}
	if row.LastTool != "" {
		lines = append(lines, "  tool     "+row.LastTool)
	}
	for _, denial := range slices.Backward(row.Denials) {
		at := denial.Time.Local().Format(time.TimeOnly)
		lines = append(lines, fmt.Sprintf("  denied   %s %s: %s", at, denial.Target, denial.Reason))
	}
	lines = lines[:min(len(lines), detailLines)]
	for i := range lines {
		lines[i] = report.Escape(lines[i])
	}
	return strings.Join(lines, "\n")
}

func describeTarget(q ask.Question) string {
	if warning := q.Warning(); warning != "" {
		return q.Target + ", " + warning
	}
	return q.Target
}

func oneLine(message string) string { return report.Escape(strings.Join(strings.Fields(message), " ")) }
