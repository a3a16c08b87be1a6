package vm

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"quoll/cli/internal/client"
	"quoll/cli/internal/report"
	"quoll/internal/audit"
	"quoll/internal/journal"
	"quoll/internal/logs"
	"quoll/schemas/control"
	"quoll/schemas/plan"
)

// Note journals what this command has done to a VM. That has happened, so a failure is only a warning.
func (m Manager) Note(name, id string, event audit.Event) {
	if err := m.writeEvents(name, id, event); err != nil {
		report.Say(fmt.Sprintf("warning: this is missing from the journal of %s: %v", name, err))
	}
}

// NoteAll is Note for several events. It gives up at the first that cannot be written.
func (m Manager) NoteAll(name, id string, events []audit.Event) {
	const maxInCall = 25 // So many of the longest lines fit in one.
	for some := range slices.Chunk(events, maxInCall) {
		if err := m.writeEvents(name, id, some...); err != nil {
			report.Say(fmt.Sprintf("warning: some events are missing from the journal of %s: %v", name, err))
			return
		}
	}
}

// NoteChange is Note for a change to the VM's settings or disk.
func (m Manager) NoteChange(name, id, what string) {
	m.Note(name, id, audit.Event{Kind: audit.EventChange, Reason: what})
}

// writeEvents leaves the writing to a supervisor, if there is one, since a journal has one writer.
// It tries again while the VM is starting or stopping.
func (m Manager) writeEvents(name, id string, events ...audit.Event) error {
	deadline := time.Now().Add(client.StopTimeout)
	for ; time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if v, err := m.VM(name); err == nil && v.Supervised() {
			err := client.Change(v, control.Change{Lines: linesOf(events)})
			if err == nil || client.Status(v).State == control.Running {
				return err
			}
			continue
		}
		if unlock, idle := m.LockIfIdle(name); idle {
			defer unlock()
			return m.appendEvents(name, id, events)
		}
	}
	return errors.New("its supervisor does not answer")
}

// linesOf cuts each text as the journal would, so that no guest's path can make a call too large.
func linesOf(events []audit.Event) (lines []control.Line) {
	for _, event := range events {
		target, reason := journal.Truncate(event.Target), journal.Truncate(event.Reason)
		lines = append(lines, control.Line{Kind: event.Kind, Target: target, Reason: reason})
	}
	return lines
}

func (m Manager) appendEvents(name, id string, events []audit.Event) error {
	file := m.Journal(name)
	writer, err := journal.Open(plan.Plan{
		Name:         name,
		ID:           id,
		Journal:      file.Path,
		LastSequence: file.Last().Sequence,
		Journald:     m.Limits.Journald(),
	}, logs.Stderr)
	if err != nil {
		return err
	}
	for _, event := range events {
		writer.RecordFor("quoll", event)
	}
	return nil
}

// LastStop says how a VM that is not running came to an end. The event's kind is empty if it has never run.
func (m Manager) LastStop(name, id string) audit.Event {
	last := m.Journal(name).Last(
		audit.EventChange, audit.EventCopy, audit.EventApply, audit.EventDropped, audit.EventFile, audit.EventRenew)
	if last.VMID != id {
		return audit.Event{}
	}
	if last.Kind == audit.EventStop {
		return last.Event
	}
	return audit.Event{Kind: audit.EventStop, Reason: "its supervisor was killed, or the host went down", Failed: true}
}
