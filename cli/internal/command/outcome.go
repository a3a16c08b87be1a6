package command

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/report"
	"quoll/cli/internal/transfer"
	"quoll/internal/audit"
	"quoll/internal/policy/grant"
	"quoll/internal/policy/paths"
	"quoll/schemas/plan"
)

// reportVersion is the version of a runReport.
const reportVersion = 1

// A runReport is what --report writes.
type runReport struct {
	Version int       `json:"version"`
	Name    string    `json:"name"`
	ID      string    `json:"id"`
	Image   string    `json:"image"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended"`
	// Outcome is the host's own finding. Only if it is "exited" is the status the guest's word.
	Outcome    string    `json:"outcome"`
	ExitStatus int       `json:"exit_status"`
	Reason     string    `json:"reason"`
	Blocked    []blocked `json:"blocked"`
	// Masked are the replies that held a key.
	Masked []audit.Event `json:"masked"`
	// Incomplete says that the journal dropped events, or was rotated past some.
	Incomplete bool `json:"incomplete"`
}

// blocked is one thing that was refused.
type blocked struct {
	Source string `json:"source"`
	audit.Event
}

// conclude takes how the command ended, which is nil if it never began, and what quoll is about to exit with.
func (r *runReport) conclude(result *attach.Result, err error) {
	status, exited := errors.AsType[exitStatus](err)
	r.Ended, r.ExitStatus = time.Now().UTC(), int(status)
	switch {
	case errors.Is(err, attach.ErrLost):
		r.Outcome, r.ExitStatus, r.Reason = "lost", statusFailed, err.Error()
	case !exited:
		r.Outcome, r.ExitStatus, r.Reason = "failed", statusFailed, err.Error()
	case result == nil || result.GivenUp || result.Status != int(status):
		r.Outcome = "interrupted"
	case result.TimedOut:
		r.Outcome, r.Reason = "timeout", result.Message
	default:
		r.Outcome, r.Reason = "exited", result.Message
	}
}

// tally takes the run's lines of the journal.
func (r *runReport) tally(lines []audit.JournalLine) {
	r.Blocked, r.Masked = []blocked{}, []audit.Event{}
	started := slices.ContainsFunc(lines, func(l audit.JournalLine) bool { return l.Kind == audit.EventStart })
	r.Incomplete = !started && r.Outcome != "failed" && r.Outcome != "interrupted"
	seen := map[blocked]bool{}
	for _, line := range lines {
		if b := (blocked{line.Source, line.Event}); line.Kind == audit.EventMask && !seen[b] {
			seen[b], r.Masked = true, append(r.Masked, line.Event)
		}
		if r.Incomplete = r.Incomplete || line.Kind == audit.EventDropped; line.Kind != audit.EventDeny && line.Kind != audit.EventViolation {
			continue
		}
		if b := (blocked{line.Source, line.Event}); !seen[b] {
			seen[b], r.Blocked = true, append(r.Blocked, b)
		}
	}
}

// isStream reports whether a path names something open, in whose place no file is to be put.
func isStream(path string) bool {
	return slices.Contains([]string{os.DevNull, "/dev/stdout", "/dev/stderr"}, path) || strings.HasPrefix(path, "/dev/fd/")
}

func (r *runReport) write(c transfer.Copier, path string) error {
	data, _ := json.MarshalIndent(r, "", "  ") // It is plain data.
	if data = append(data, '\n'); !isStream(path) {
		return c.WriteFile(path, data)
	}
	stream, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err == nil {
		defer stream.Close()
		_, err = stream.Write(data)
	}
	return err
}

// reportBlocked tells the user what a run was refused, of any process killed in its jail, and of any reply that was masked.
func reportBlocked(lines []audit.JournalLine) {
	for _, note := range blockedNotes(lines) {
		report.Say(report.Escape(note))
	}
}

func blockedNotes(lines []audit.JournalLine) (notes []string) {
	const most = 8
	for _, line := range lines {
		note := fmt.Sprintf("blocked %s: %s", line.Target, line.Reason)
		switch {
		case line.Kind != audit.EventDeny && line.Kind != audit.EventViolation:
			continue
		case line.Kind == audit.EventViolation:
			note = line.Reason
		case line.Source == plan.Fsd && paths.UnprotectLifts(line.Reason):
			note += "; to allow it, add --unprotect with that path"
		case line.Method != "":
			note = fmt.Sprintf("blocked %s %s%s: %s", line.Method, line.Target, line.Path, line.Reason)
		case line.Reason == audit.ReasonNoGrant && grantable(line.Target):
			note = fmt.Sprintf("blocked %s; to allow it, add --allow %[1]s", line.Target)
		}
		if !slices.Contains(notes, note) {
			if notes = append(notes, note); len(notes) > most {
				notes[most] = fmt.Sprintf("more was blocked; see `quoll events %s`", line.VM)
				break
			}
		}
	}
	return append(notes, maskedNotes(lines)...)
}

// grantable keeps the guest from putting words of its own in a flag that the user may paste.
func grantable(target string) bool {
	g, err := grant.Parse(target)
	return err == nil && g.Single() && g.String() == target
}
