// Package blocked tells a user what their guest was refused, and which replies had a key masked, from the journal.
// A guest chooses the targets and paths in those lines, so none is offered as a flag unless it parses as one grant.
package blocked

import (
	"fmt"
	"slices"

	"quoll/cli/internal/report"
	"quoll/cli/internal/store/journalstore"
	"quoll/internal/audit"
	"quoll/internal/policy/grant"
	"quoll/internal/policy/paths"
	"quoll/schemas/plan"
)

// maxNotes bounds the notes of each kind. `quoll events` has the rest.
const maxNotes = 8

// Report prints Notes.
func Report(lines []audit.JournalLine) { say(Notes(lines)) }

// WatchMasking returns a function that tells the user what has been masked since now, and of any key that
// could not be renewed.
func WatchMasking(journal journalstore.Journal) (sayMasked func()) {
	cursor := journal.End()
	return func() {
		lines, _ := journal.Read(&cursor) // The command's own status matters more.
		say(distinctNotes(lines, maskedNote, "masked"))
		say(distinctNotes(lines, renewalNote, "not renewed"))
	}
}

func say(notes []string) {
	for _, note := range notes {
		report.Say(report.Escape(note))
	}
}

// Notes has a line for each thing that was refused, each process that was killed in its jail,
// each reply that was masked, and each key that could not be renewed. They are not escaped.
func Notes(lines []audit.JournalLine) []string {
	return slices.Concat(
		distinctNotes(lines, refusalNote, "blocked"),
		distinctNotes(lines, maskedNote, "masked"),
		distinctNotes(lines, renewalNote, "not renewed"))
}

// distinctNotes passes over the lines that noteFor returns "" for.
func distinctNotes(lines []audit.JournalLine, noteFor func(audit.JournalLine) string, verb string) []string {
	var notes []string
	for _, line := range lines {
		note := noteFor(line)
		if note == "" || slices.Contains(notes, note) {
			continue
		}
		if len(notes) == maxNotes {
			return append(notes, fmt.Sprintf("more was %s; see `quoll events %s`", verb, line.VM))
		}
		notes = append(notes, note)
	}
	return notes
}

func refusalNote(line audit.JournalLine) string {
	switch {
	case line.Kind == audit.EventViolation:
		return line.Reason
	case line.Kind != audit.EventDeny:
		return ""
	case line.Source == plan.Fsd && paths.UnprotectLifts(line.Reason):
		return fmt.Sprintf("blocked %s: %s; to allow it, add --unprotect with that path", line.Target, line.Reason)
	case line.Method != "":
		return fmt.Sprintf("blocked %s %s%s: %s", line.Method, line.Target, line.Path, line.Reason)
	case line.Reason == audit.ReasonNoGrant && isOneGrant(line.Target):
		return fmt.Sprintf("blocked %s; to allow it, add --allow %[1]s", line.Target)
	default:
		return fmt.Sprintf("blocked %s: %s", line.Target, line.Reason)
	}
}

// isOneGrant keeps the guest from putting words of its own in a flag that the user may paste.
func isOneGrant(target string) bool {
	g, err := grant.Parse(target)
	return err == nil && g.Single() && g.String() == target
}

// maskedNote says in which reply a key was found, since that did not arrive as it was sent.
func maskedNote(line audit.JournalLine) string {
	if line.Kind != audit.EventMask {
		return ""
	}
	note := fmt.Sprintf("the reply to %s %s%s held the secret %s", line.Method, line.Target, line.Path, line.Secret)
	if line.Reason != "" {
		return note + ": " + line.Reason
	}
	return note + ", which was masked with asterisks"
}

func renewalNote(line audit.JournalLine) string {
	if line.Kind != audit.EventRenew || line.Reason == "" {
		return ""
	}
	return fmt.Sprintf("%s could not be renewed: %s", line.Target, line.Reason)
}
