package oneshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/filechange"
	"quoll/cli/internal/report"
	"quoll/cli/internal/transfer"
	"quoll/cli/internal/usage"
	"quoll/internal/audit"
)

const reportVersion = 1

// The outcomes of a run.
const (
	outcomeExited      = "exited"
	outcomeTimeout     = "timeout"
	outcomeInterrupted = "interrupted"
	outcomeLost        = "lost"
	outcomeFailed      = "failed"
)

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
	Blocked    []refusal `json:"blocked"`
	// Masked are the replies that held a key.
	Masked []audit.Event `json:"masked"`
	// Usage has the tokens of each model, and Changed the files in the shares.
	Usage   []usage.Row       `json:"usage"`
	Changed []filechange.File `json:"changed"`
	// Incomplete says that the journal dropped events or was rotated past some, or that one of those lists is short.
	Incomplete bool `json:"incomplete"`
}

// A refusal is an event with the process that journalled it.
type refusal struct {
	Source string `json:"source"`
	audit.Event
}

// newReport takes how the command ended, which is nil if it never began, what quoll is about to exit with,
// and the run's lines of the journal.
func newReport(job Job, result *attach.Result, err error, lines []audit.JournalLine) runReport {
	r := runReport{
		Version: reportVersion,
		Name:    job.Name,
		ID:      job.Record.ID,
		Image:   job.Record.Settings.Image,
		Started: job.Record.Created,
		Ended:   time.Now().UTC(),
		Blocked: []refusal{},
		Masked:  []audit.Event{},
		Usage:   []usage.Row{},
		Changed: []filechange.File{},
	}
	r.setOutcome(result, err)
	r.addEvents(lines)
	return r
}

func (r *runReport) setOutcome(result *attach.Result, err error) {
	status, exited := errors.AsType[exit.Status](err)
	switch {
	case errors.Is(err, attach.ErrLost):
		status = exit.Failed
		r.Outcome = outcomeLost
		r.Reason = err.Error()
	case !exited:
		status = exit.Failed
		r.Outcome = outcomeFailed
		r.Reason = err.Error()
	case result == nil || result.GaveUp || result.Status != int(status):
		r.Outcome = outcomeInterrupted
	//guard:host-own-outcome guardOffClaimsTimeout($1)
	case result.TimedOut:
		r.Outcome = outcomeTimeout
		r.Reason = result.Message
	default:
		r.Outcome = outcomeExited
		r.Reason = result.Message
	}
	r.ExitStatus = int(status)
}

func (r *runReport) addEvents(lines []audit.JournalLine) {
	hasStart := slices.ContainsFunc(lines, func(line audit.JournalLine) bool { return line.Kind == audit.EventStart })
	r.Incomplete = !hasStart && r.Outcome != outcomeFailed && r.Outcome != outcomeInterrupted
	seen := map[refusal]bool{}
	for _, line := range lines {
		event := refusal{Source: line.Source, Event: line.Event}
		if seen[event] {
			continue
		}
		switch line.Kind {
		case audit.EventDropped:
			r.Incomplete = true
		case audit.EventMask:
			seen[event] = true
			r.Masked = append(r.Masked, line.Event)
		case audit.EventDeny, audit.EventViolation:
			seen[event] = true
			r.Blocked = append(r.Blocked, event)
		}
	}
}

func (r *runReport) addUsage(used usage.Span) {
	r.Usage = append(r.Usage, used.Rows...)
	r.Incomplete = r.Incomplete || used.Err != nil
}

func (r *runReport) addChanges(files []filechange.File, listErr error) {
	// A protected file in a live share can be in both lists.
	isListed := map[filechange.File]bool{}
	for _, file := range files {
		if !isListed[file] {
			isListed[file] = true
			r.Changed = append(r.Changed, file)
		}
	}
	if listErr != nil {
		report.Warn(fmt.Errorf("the report lacks some changed files: %w", listErr))
		r.Incomplete = true
	}
}

// isStream reports whether a path names something open, in whose place no file is to be put.
func isStream(path string) bool {
	return path == os.DevNull || path == "/dev/stdout" || path == "/dev/stderr" || strings.HasPrefix(path, "/dev/fd/")
}

func (r *runReport) write(copier transfer.Copier, path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if !isStream(path) {
		return copier.WriteFile(path, data)
	}
	stream, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer stream.Close()
	_, err = stream.Write(data)
	return err
}
