package command

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
)

func discardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "discard [NAME [PATH...]]", Short: "Drop the work that waits in a VM's clones and its shares in review mode", Example: "  quoll discard dev build",
	}
	cmd.RunE = withHeld(func(ctx context.Context, w *heldWork) error {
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
