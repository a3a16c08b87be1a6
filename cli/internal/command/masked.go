package command

import (
	"fmt"
	"slices"

	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
)

// maskedNotes says in which replies a key was found, since those did not arrive as they were sent.
func maskedNotes(lines []audit.JournalLine) (notes []string) {
	const most = 8
	for _, line := range lines {
		if line.Kind != audit.EventMask {
			continue
		}
		note := fmt.Sprintf("the reply to %s %s%s held the secret %s, which was masked with asterisks", line.Method, line.Target, line.Path, line.Secret)
		if line.Reason != "" {
			note = fmt.Sprintf("the reply to %s %s%s held the secret %s: %s", line.Method, line.Target, line.Path, line.Secret, line.Reason)
		}
		if slices.Contains(notes, note) {
			continue
		}
		if len(notes) == most {
			return append(notes, fmt.Sprintf("more was masked; see `quoll events %s`", line.VM))
		}
		notes = append(notes, note)
	}
	return notes
}

// watchMasking returns a function that tells the user what has been masked for a VM since now.
func (h home) watchMasking(vm store.VM) (say func()) {
	journal := h.Journal(vm.Name)
	begin := journal.End()
	return func() {
		lines, _ := journal.Read(&begin) // The command's own status matters more.
		for _, note := range maskedNotes(lines) {
			report.Say(report.Escape(note))
		}
	}
}
