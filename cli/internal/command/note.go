package command

import (
	"errors"
	"fmt"
	"time"

	"quoll/cli/internal/client"
	"quoll/cli/internal/report"
	"quoll/internal/audit"
	"quoll/internal/journal"
	"quoll/internal/logs"
	"quoll/schemas/control"
	"quoll/schemas/plan"
)

// note journals what this command has done to a VM. That has happened, so a failure is only a warning.
func (h home) note(name, id string, event audit.Event) {
	if err := h.tryNote(name, id, event); err != nil {
		report.Say(fmt.Sprintf("warning: this is missing from the journal of %s: %v", name, err))
	}
}

// tryNote leaves the writing to a supervisor, if there is one, since a journal has one writer.
func (h home) tryNote(name, id string, event audit.Event) error {
	for deadline := time.Now().Add(client.StopTime); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if vm, err := h.VM(name); err == nil && vm.Supervised() {
			change := control.Change{Kind: event.Kind, Target: event.Target, Note: event.Reason}
			if err := client.Change(vm, change); err == nil || client.Status(vm).State == control.Running {
				return err
			}
		} else if claim, idle := h.claimIfIdle(name); idle {
			if claim != nil {
				defer claim.Release()
			}
			file := h.Journal(name)
			p := plan.Plan{Name: name, ID: id, Journal: file.Path, LastSequence: file.Last().Sequence, Journald: h.limits.Journald()}
			j, err := journal.Open(p, logs.Stderr)
			if err == nil {
				j.RecordFor("quoll", event)
			}
			return err
		}
	}
	return errors.New("its supervisor does not answer")
}

// lastStop says how a VM that is not running came to an end. Its kind is empty if it has never run.
func (h home) lastStop(name, id string) audit.Event {
	switch last := h.Journal(name).Last(audit.EventChange, audit.EventCopy, audit.EventApply, audit.EventDropped); {
	case last.VMID != id:
		return audit.Event{}
	case last.Kind == audit.EventStop:
		return last.Event
	}
	return audit.Event{Kind: audit.EventStop, Reason: "its supervisor was killed, or the host went down", Failed: true}
}
