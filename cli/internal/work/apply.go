package work

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/term"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/filetxn"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/internal/audit"
	"quoll/internal/hint"
)

// Apply shows the work and asks, and then brings it into the user's directories. If the user has agreed already,
// it does not ask, but refuses work that differs from what `quoll diff` last showed.
func (w *Held) Apply(ctx context.Context, agreed bool) error {
	if !agreed && !term.IsTerminal(0) {
		return hint.Wrapf(errors.New("there is no terminal on which to ask"),
			"look with `quoll diff %s`, then run `quoll apply --yes %[1]s`", w.name)
	}
	if err := w.manager.CollectClones(ctx, w.name); err != nil {
		return hint.Wrapf(fmt.Errorf("nothing was applied, since the clone cannot be read: %w", err),
			"`quoll undo %s` takes it back to a checkpoint", w.name)
	}
	approve := w.showAndAsk
	if agreed {
		approve = w.checkAndList
	}
	if err := approve(ctx); err != nil {
		return err
	}
	return w.applyLoaded(ctx)
}

func (w *Held) showAndAsk(ctx context.Context) error {
	if err := w.ShowPatches(ctx); err != nil {
		return err
	}
	if w.isEmpty() {
		return nil
	}
	if err := w.checkApplicable(ctx); err != nil {
		return err
	}
	if !prompt.Yes(ctx, "Apply?") {
		report.Say("nothing was applied")
		return exit.NotDone
	}
	return nil
}

func (w *Held) checkAndList(ctx context.Context) error {
	if err := w.load(ctx, clone.NoPatches); err != nil {
		return err
	}
	if err := w.checkSameAsShown(ctx); err != nil {
		return err
	}
	if err := w.checkApplicable(ctx); err != nil {
		return err
	}
	w.sayCommits()
	if all := w.allChanges(); len(all) > 0 {
		report.Plain(review.Summary(all))
	}
	return nil
}

// checkSameAsShown refuses work that is not what `quoll diff` last showed, if that has run.
func (w *Held) checkSameAsShown(ctx context.Context) error {
	if w.review == nil {
		return w.eachView(ctx, (*clone.Clone).CheckUnchanged)
	}
	if w.isEmpty() {
		return nil // An apply that was cut off may have delivered it all.
	}
	if err := w.review.CheckUnchanged(w.changes); err != nil {
		return err
	}
	hasLooked, err := w.review.HasDiffed()
	if err != nil {
		return err
	}
	return w.eachView(ctx, func(c *clone.Clone, view *clone.View) error {
		// The guest may have made its first commit since.
		if hasLooked && c.Status().InReview && len(view.Commits) > 0 {
			if err := c.MarkDiffStarted(); err != nil {
				return err
			}
		}
		return c.CheckUnchanged(view)
	})
}

// checkApplicable refuses conflicts, and files that the host's tools may run unless they were shown whole or named.
func (w *Held) checkApplicable(ctx context.Context) error {
	if w.review != nil {
		if err := w.review.CheckApplicable(w.changes); err != nil {
			return err
		}
	}
	return w.eachView(ctx, (*clone.Clone).CheckApplicable)
}

// withAllClones holds the lock of every clone at once. locked are those that it has so far.
func (w *Held) withAllClones(ctx context.Context, locked []*clone.Clone, operation func([]*clone.Clone) error) error {
	if len(locked) == len(w.clones) {
		return operation(locked)
	}
	return w.manager.WithClone(ctx, w.clones[len(locked)].place, func(c *clone.Clone) error {
		return w.withAllClones(ctx, append(locked, c), operation)
	})
}

// applyLoaded makes the changes that load has found, in all the clones and shares or in none.
func (w *Held) applyLoaded(ctx context.Context) error {
	err := w.withAllClones(ctx, nil, func(clones []*clone.Clone) error {
		outcomes, err := w.stageAndCommit(ctx, clones)
		w.noteApplied(clones, outcomes, err)
		if err != nil {
			return filetxn.HintIfDiskFull(err)
		}
		for i, c := range clones {
			if err := c.MarkApplied(w.clones[i].view); err != nil {
				return err
			}
			w.clones[i].sayApplied(outcomes[i])
			report.Warn(c.Publish())
		}
		return nil
	})
	if err != nil {
		return err
	}
	if w.review != nil || len(w.clones) == 0 {
		report.Say("applied " + review.Count(len(w.changes)))
	}
	if w.review != nil && w.whole {
		if err := w.forgetDelivered(ctx); err != nil {
			return err
		}
	}
	_, err = w.removeIfEmpty(ctx)
	return err
}

// stageAndCommit merges each clone again, since the user may have changed files while they were being asked.
func (w *Held) stageAndCommit(ctx context.Context, clones []*clone.Clone) ([]clone.Outcome, error) {
	for i, held := range w.clones {
		view, err := clones[i].View(held.view.Number, held.only, clone.NoPatches, held.prefix)
		if err != nil {
			return nil, err
		}
		held.view = view
		if err := clones[i].CheckApplicable(view); err != nil {
			return nil, err
		}
	}
	decision := w.manager.NewDecision(w.name)
	var parts []filetxn.Part
	var outcomes []clone.Outcome
	for i, held := range w.clones {
		staged, outcome, err := clones[i].Stage(decision, held.view)
		if err != nil {
			return nil, filetxn.Abort(err, parts)
		}
		parts = append(parts, staged...)
		outcomes = append(outcomes, outcome)
	}
	if len(w.changes) > 0 {
		part, err := w.review.Stage(ctx, decision, w.changes)
		if err != nil {
			return nil, filetxn.Abort(err, parts)
		}
		// The review's files come last, so that git moves the branches while its config is still the user's own.
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return outcomes, nil
	}
	return outcomes, filetxn.Commit(decision, parts)
}

func (held *heldClone) sayApplied(outcome clone.Outcome) {
	if held.inReview == nil || outcome.Commits > 0 || outcome.Files > 0 {
		report.Say("applied " + report.Escape(outcome.String()))
	}
	if len(outcome.Before) > 0 {
		refs := report.Escape(report.Names(outcome.Before))
		report.Say("it changed files that you had not committed; your versions are kept as " + refs)
	}
	if len(outcome.NotRun) > 0 {
		programs := report.Escape(report.Names(outcome.NotRun))
		report.Say("warning: these files did not go through the filters that run " + programs +
			", since those are in the project")
	}
}

// forgetDelivered drops from the review what has come home as commits.
// The guest then sees the user's repository again.
func (w *Held) forgetDelivered(ctx context.Context) error {
	var delivered []review.Change
	for _, held := range w.clones {
		delivered = append(delivered, held.merged...)
	}
	return w.review.Forget(ctx, delivered)
}

// noteApplied writes a line in the journal for each clone, and one for the review.
func (w *Held) noteApplied(clones []*clone.Clone, outcomes []clone.Outcome, applyErr error) {
	note := func(vmID, target, applied string) {
		event := audit.Event{Kind: audit.EventApply, Target: target, Reason: applied + " applied"}
		if applyErr != nil {
			event.Reason = "it failed: " + applyErr.Error()
		}
		w.manager.Note(w.name, vmID, event)
	}
	for i, c := range clones {
		var outcome clone.Outcome
		if applyErr == nil {
			outcome = outcomes[i]
		}
		note(c.Status().VMID, w.clones[i].share.Host, outcome.String())
	}
	var dirs []string
	for _, change := range w.changes {
		dirs = config.Union(dirs, w.review.Shares[change.Share].Host)
	}
	if len(dirs) > 0 {
		note(w.review.VMID, strings.Join(dirs, ", "), review.Count(len(w.changes)))
	}
}
