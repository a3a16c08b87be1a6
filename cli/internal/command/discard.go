package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
)

func discardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "discard [NAME [PATH...]]", Short: "Drop the work that waits in a VM's clones and its shares in review mode", Example: "  quoll discard dev build",
		Args: destroys(0, -1),
	}
	yes := yesFlag(cmd)
	cmd.RunE = withHeld(func(ctx context.Context, w *heldWork) error {
		if _, gone := w.home.VM(w.name); cmd.Flags().NArg() == 0 && !prompt.Possible() && (w.review != nil || gone != nil) {
			return fmt.Errorf("this cannot be undone, so with no terminal the VM must be named\nhint: run `quoll discard %s`", w.name)
		}
		if w.sayDiscarded(ctx) {
			if err := confirm(ctx, *yes, "Discard this?", "nothing was discarded"); err != nil {
				return err
			}
		}
		for _, held := range w.clones {
			if err := w.discardClone(ctx, held); err != nil {
				return err
			}
		}
		if w.review == nil {
			if len(w.clones) == 0 {
				report.Say("discarded " + review.Count(0))
			}
			_, err := w.sweep(ctx)
			return err
		}
		return w.discardReview(ctx)
	})
	return cmd
}

// sayDiscarded lists what is about to go, and reports whether there may be anything.
func (w *heldWork) sayDiscarded(ctx context.Context) bool {
	listed := *w // Looking adds a review's commits to the clones, and those go with the review.
	listed.clones = slices.Clone(w.clones)
	var err error
	if len(w.clones) > 0 {
		err = w.home.collectClones(ctx, w.name)
	}
	if err == nil {
		err = listed.look(ctx, clone.NoPatches)
	}
	if err != nil {
		report.Say(fmt.Sprintf("warning: what will be discarded from %s cannot be listed: %v", w.name, err))
		return true
	} else if listed.isEmpty() {
		return false
	}
	changes, commits := listed.allChanges(), 0
	for _, held := range listed.clones {
		commits += len(held.view.Commits)
	}
	what := " to discard from " + w.name
	if commits > 0 && w.whole {
		what = " and " + report.Count(commits, "commit") + what
	}
	sayChanges(what, strings.Split(review.Summary(changes), "\n")[:len(changes)])
	return true
}

func (w *heldWork) discardClone(ctx context.Context, held *heldClone) error {
	return w.home.withCloneAndGuest(ctx, held.place, func(c *clone.Clone) error {
		replaced, err := c.Discard(held.only)
		if err != nil {
			return err
		}
		text := "discarded the work in the clone of " + report.Escape(held.share.Host)
		if held.only != nil {
			text = report.Escape("discarded the changes to "+clone.Some(held.only)) + " in the clone's working tree"
		}
		publishErr := c.Publish()
		if _, err := w.home.VM(w.name); err == nil {
			text += fmt.Sprintf("\nhint: `quoll undo %s --to %d` brings that back", w.name, replaced)
		} else if publishErr != nil && held.only == nil {
			publishErr = held.place.Remove() // The repository may have gone too.
		}
		report.Say(text)
		if publishErr != nil {
			report.Say("warning: " + publishErr.Error())
		}
		return nil
	})
}
