package work

import (
	"context"
	"fmt"
	"slices"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
)

// DiscardIsFinal reports whether some of what Discard drops could not be brought back with Undo.
func (w *Held) DiscardIsFinal() bool {
	_, err := w.manager.VM(w.name)
	return w.review != nil || err != nil
}

// Discard lists the work and drops it. It asks first, if there is a terminal and the user has not agreed already.
func (w *Held) Discard(ctx context.Context, agreed bool) error {
	if w.sayWhatGoes(ctx) {
		if err := prompt.Confirm(ctx, agreed, "Discard this?", "nothing was discarded"); err != nil {
			return err
		}
	}
	for _, held := range w.clones {
		if err := w.discardClone(ctx, held); err != nil {
			return err
		}
	}
	if w.review != nil {
		return w.discardReview(ctx)
	}
	if len(w.clones) == 0 {
		report.Say("discarded " + review.Count(0))
	}
	Sweep(w.manager)
	return nil
}

// sayWhatGoes lists what is about to be discarded, and reports whether there may be anything.
func (w *Held) sayWhatGoes(ctx context.Context) bool {
	// Loading adds a review's commits to the clones, but those are discarded with the review. So it works on a copy.
	listed := *w
	listed.clones = slices.Clone(w.clones)
	var err error
	if len(w.clones) > 0 {
		err = w.manager.CollectClones(ctx, w.name)
	}
	if err == nil {
		err = listed.load(ctx, clone.NoPatches)
	}
	if err != nil {
		report.Say(fmt.Sprintf("warning: what will be discarded from %s cannot be listed: %v", w.name, err))
		return true
	}
	if listed.isEmpty() {
		return false
	}
	commits := 0
	for _, held := range listed.clones {
		commits += len(held.view.Commits)
	}
	suffix := " to discard from " + w.name
	if commits > 0 && w.whole {
		suffix = " and " + report.Count(commits, "commit") + suffix
	}
	sayChanges(listed.allChanges(), suffix)
	return true
}

func (w *Held) discardClone(ctx context.Context, held *heldClone) error {
	return withCloneAndGuest(ctx, w.manager, held.place, func(c *clone.Clone) error {
		replaced, err := c.Discard(held.only)
		if err != nil {
			return err
		}
		message := "discarded the work in the clone of " + held.share.Host
		if held.only != nil {
			message = "discarded the changes to " + report.Names(held.only) + " in the clone's working tree"
		}
		message = report.Escape(message)

		publishErr := c.Publish()
		if _, err := w.manager.VM(w.name); err == nil {
			report.Advise(message, fmt.Sprintf("`quoll undo %s --to %d` brings that back", w.name, replaced))
		} else {
			if publishErr != nil && held.only == nil {
				publishErr = held.place.Remove() // The repository may have gone too.
			}
			report.Say(message)
		}
		report.Warn(publishErr)
		return nil
	})
}

func (w *Held) discardReview(ctx context.Context) error {
	if w.whole {
		unlock, idle := w.manager.LockIfIdle(w.name)
		defer unlock()
		if idle {
			// This works even if the host's directory has gone.
			if err := w.review.Remove(); err != nil {
				return err
			}
			report.Say("discarded every change")
			Sweep(w.manager)
			return nil
		}
	}
	changes, err := w.review.List(ctx, false)
	if err != nil {
		return err
	}
	for _, repository := range w.review.Repositories {
		changes = slices.Concat(changes, repository.Changes)
	}
	failed, err := w.review.Discard(ctx, changes)
	if err != nil {
		return err
	}
	for _, change := range failed {
		report.Say(report.Escape(fmt.Sprintf("conflict: %s was not discarded: %s", change.Name, change.Problem)))
	}
	report.Say("discarded " + review.Count(len(changes)-len(failed)))
	if len(failed) > 0 {
		return exit.NotDone
	}
	_, err = w.removeIfEmpty(ctx)
	return err
}
