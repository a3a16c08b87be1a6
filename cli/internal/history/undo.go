package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/internal/exit"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/historystore"
	"quoll/cli/internal/vm"
	"quoll/internal/audit"
	"quoll/internal/hint"
	"quoll/schemas/fsdjob"
)

// Undo shows what going back to a checkpoint would do, asks unless the user has agreed already, and does it.
// With no number, it takes the newest checkpoint that the guest has changed something since.
func Undo(ctx context.Context, m vm.Manager, h historystore.History, number *int, agreed bool) error {
	record, err := h.Record()
	if err != nil {
		return err
	}
	target, steps, err := choose(ctx, m, h, record, number)
	if err != nil {
		return err
	}
	pin, err := h.Pin(target.Number)
	if err != nil {
		return err
	}
	defer pin.Close()

	report.Say(report.Escape(fmt.Sprintf("checkpoint %d of %s is from %s, before %s",
		target.Number, record.Share.Host, report.Time(target.Time), target.Reason)))
	sayPlan(steps)
	if !slices.ContainsFunc(steps, isPossible) {
		report.Say("there is nothing to undo")
		return notDoneIfAny(steps)
	}
	if !agreed && !prompt.Possible() {
		return hint.Wrapf(errors.New("there is no terminal on which to ask"),
			"to do this, run `quoll undo %s --to %d --yes`", h.Name, target.Number)
	}
	if !agreed && !prompt.Yes(ctx, "Go back?") {
		report.Say("nothing has changed")
		return exit.NotDone
	}
	return goBack(ctx, m, h, target.Number, steps)
}

func isPossible(step fsdjob.Change) bool { return step.Problem == "" }

// isWorthUndoing passes over git's index, which is written again by commands that only look.
func isWorthUndoing(step fsdjob.Change) bool {
	return isPossible(step) && !strings.HasSuffix("/"+step.Path, "/.git/index")
}

func notDoneIfAny(left []fsdjob.Change) error {
	if len(left) > 0 {
		return exit.NotDone
	}
	return nil
}

func choose(
	ctx context.Context, m vm.Manager, h historystore.History, record historystore.Record, typed *int,
) (historystore.Checkpoint, []fsdjob.Change, error) {
	candidates := record.NotUndone()
	if typed != nil {
		candidates = record.Checkpoints
	}
	for _, checkpoint := range slices.Backward(candidates) {
		if typed != nil && checkpoint.Number != *typed {
			continue
		}
		if typed == nil && h.Usage(checkpoint.Number).Changed.IsZero() {
			continue
		}
		steps, err := runJob(ctx, m, h, record.Owner, fsdjob.Undo{To: uint32(checkpoint.Number)})
		isLeftToHost := func(step fsdjob.Change) bool { return !isPossible(step) }
		isNewest := !slices.ContainsFunc(record.Checkpoints, func(later historystore.Checkpoint) bool {
			return later.UndoTo != 0 && later.Number > checkpoint.Number
		})
		// A command whose every change has since been overtaken by the user's is not passed over in silence.
		isChosen := slices.ContainsFunc(steps, isWorthUndoing) || isNewest && slices.ContainsFunc(steps, isLeftToHost)
		if err != nil || typed != nil || isChosen {
			return checkpoint, steps, err
		}
	}
	err := fmt.Errorf("%s has changed nothing in %s that is still to be undone", h.Name, record.Share.Host)
	if typed != nil {
		err = fmt.Errorf("%s has no checkpoint %d", h.Name, *typed)
	}
	return historystore.Checkpoint{}, nil, hint.Wrapf(err, "`quoll undo %s --list` shows its checkpoints", h.Name)
}

// goBack is not cut short by a signal, since half an undo is of no use.
func goBack(ctx context.Context, m vm.Manager, h historystore.History, to int, shown []fsdjob.Change) error {
	locked, err := h.Lock(historystore.LockTimeout)
	if err != nil {
		return err
	}
	defer locked.Close()
	if locked.Record.Undoing != nil {
		return hint.New("an earlier undo of "+h.Name+" was cut off", "run this again, which finishes that one first")
	}
	if !slices.ContainsFunc(locked.Record.Checkpoints, func(c historystore.Checkpoint) bool { return c.Number == to }) {
		return fmt.Errorf("checkpoint %d has expired meanwhile", to)
	}
	if err := locked.BeginUndo(to); err != nil {
		return err
	}
	replaced := locked.Record.Undoing.As
	steps, err := carryOut(context.WithoutCancel(ctx), m, locked)
	if err != nil {
		return err
	}
	left := slices.DeleteFunc(slices.Clone(steps), isPossible)
	known := map[string]string{}
	for _, step := range shown {
		known[step.Path] = step.Problem
	}
	saySteps(slices.DeleteFunc(slices.Clone(left), func(step fsdjob.Change) bool {
		return known[step.Path] == step.Problem
	}))
	message := fmt.Sprintf("%s is back at checkpoint %d", locked.Record.Share.Host, to)
	if len(left) > 0 {
		message += ", but for " + report.Count(len(left), "path")
	}
	report.Advise(
		report.Escape(message),
		fmt.Sprintf("`quoll undo %s --to %d` brings back what it had", h.Name, replaced),
	)
	return notDoneIfAny(left)
}

// carryOut does the undo that the record names. If the job fails, that undo is given up, and can be run again.
func carryOut(ctx context.Context, m vm.Manager, h *historystore.Locked) ([]fsdjob.Change, error) {
	undo, owner := *h.Record.Undoing, h.Record.Owner
	request := fsdjob.Undo{To: uint32(undo.To), As: uint32(undo.As)}
	steps, err := runJob(ctx, m, h.History, owner, request)
	event := audit.Event{Kind: audit.EventChange, Target: owner.Share.Host, Reason: fmt.Sprint("undo --to ", undo.To)}
	if err != nil {
		event.Reason += " failed: " + err.Error()
		err = hint.Wrapf(fmt.Errorf("cannot take %s back: %w", owner.Share.Host, err),
			"mend that, and run `quoll undo %s --to %d` again", h.Name, undo.To)
	}
	m.Note(h.Name, owner.VMID, event)
	return steps, errors.Join(err, h.EndUndo())
}
