package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/cli/internal/spec"
	"quoll/schemas/control"
)

func applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "apply [NAME [PATH...]]", Short: "Bring a VM's commits and changes into your own folder",
		Long: "Bring a VM's commits and changes into your own folder.\n" +
			"A clone's commits go on your branch, and the rest in your working tree, whole or not at all. With paths, only those files are changed.",
		Example: "  quoll apply\n  quoll apply dev src README.md",
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "do not show the changes and ask; if diff has shown them, they must still be the same")
	cmd.RunE = withHeld(func(ctx context.Context, w *heldWork) error {
		if !*yes && !term.IsTerminal(0) {
			return fmt.Errorf("there is no terminal on which to ask\nhint: look with `quoll diff %s`, then run `quoll apply --yes %[1]s`", w.name)
		}
		if err := w.home.collectClones(ctx, w.name); err != nil {
			return fmt.Errorf("nothing was applied, since the clone cannot be read: %w\nhint: `quoll undo %s` takes it back to a checkpoint", err, w.name)
		}
		agree := w.agreeNow
		if *yes {
			agree = w.agreedBefore
		}
		if err := agree(ctx); err != nil {
			return err
		}
		return w.apply(ctx)
	})
	return cmd
}

func (w *heldWork) agreeNow(ctx context.Context) error {
	if err := w.showPatches(ctx); err != nil || w.isEmpty() {
		return err
	}
	if err := w.eachView(ctx, (*clone.Clone).Admit); err != nil || prompt.Yes(ctx, "Apply?") {
		return err
	}
	report.Say("nothing was applied")
	return statusLeft
}

func (w *heldWork) agreedBefore(ctx context.Context) error {
	if err := w.look(ctx, clone.NoPatches); err != nil {
		return err
	}
	if w.review != nil {
		unseen, err := w.review.Unseen(w.changes)
		if err != nil {
			return err
		} else if len(unseen) > 0 {
			return fmt.Errorf("nothing was applied, since these are not as `quoll diff` showed them:\n%s\nhint: look again with `quoll diff %s`", review.Summary(unseen), w.name)
		}
	}
	if err := w.eachView(ctx, (*clone.Clone).CheckLook); err != nil {
		return err
	}
	if err := w.eachView(ctx, (*clone.Clone).Admit); err != nil {
		return err
	}
	w.sayCommits()
	if all := w.allChanges(); len(all) > 0 {
		report.Plain(review.Summary(all))
	}
	return nil
}

// apply makes the changes that look has found.
func (w *heldWork) apply(ctx context.Context) error {
	for _, held := range w.clones {
		if err := w.home.withClone(ctx, held.place, func(c *clone.Clone) error { return w.applyClone(c, held) }); err != nil {
			return err
		}
	}
	if w.review == nil {
		if len(w.clones) == 0 {
			report.Say("applied " + review.Count(0))
		}
		_, err := w.sweep(ctx)
		return err
	}
	if err := w.forgetDelivered(ctx); err != nil {
		return err
	}
	var failed []review.Change
	if len(w.changes) > 0 {
		var err error
		failed, err = w.review.Apply(ctx, w.changes)
		w.noteReviewApplied(len(w.changes)-len(failed), err)
		if err != nil {
			return err
		}
	}
	return w.conclude(ctx, "applied", failed)
}

// applyClone merges again, since the user may have changed files while they were being asked.
func (w *heldWork) applyClone(c *clone.Clone, held *heldClone) error {
	view, err := c.View(held.view.Number, held.only, clone.NoPatches, held.prefix)
	if err != nil {
		return err
	}
	if err := c.Admit(view); err != nil {
		return err
	}
	outcome, err := c.Apply(view)
	event := control.Event{Kind: control.EventApply, Target: held.share.Host, Reason: outcome.String() + " applied"}
	if err != nil {
		event.Reason = "it failed: " + err.Error()
	}
	w.home.note(w.name, c.Status().VMID, event)
	if err != nil {
		return err
	}
	if held.inReview == nil || outcome.Commits+outcome.Files > 0 {
		report.Say("applied " + report.Escape(outcome.String()))
	}
	if len(outcome.Before) > 0 {
		report.Say(report.Escape("it changed files that you had not committed; your versions are kept as " + clone.Some(outcome.Before)))
	}
	if len(outcome.NotRun) > 0 {
		report.Say(report.Escape("warning: these files did not go through the filters that run "+clone.Some(outcome.NotRun)) + ", since those are in the project")
	}
	if err := c.Publish(); err != nil {
		report.Say("warning: " + err.Error())
	}
	return nil
}

// forgetDelivered drops from the review what has come home as commits, so that the guest sees the user's repository again.
func (w *heldWork) forgetDelivered(ctx context.Context) error {
	if !w.whole {
		return nil
	}
	var delivered []review.Change
	for _, held := range w.clones {
		delivered = append(delivered, held.merged...)
	}
	return w.review.Forget(ctx, delivered)
}

func (w *heldWork) noteReviewApplied(count int, err error) {
	event := control.Event{Kind: control.EventApply, Reason: review.Count(count) + " applied"}
	if err != nil {
		event.Reason = "it failed, perhaps halfway: " + err.Error()
	}
	var folders []string
	for _, change := range w.changes {
		folders = spec.Union(folders, w.review.Shares[change.Share].Host)
	}
	event.Target = strings.Join(folders, ", ")
	w.home.note(w.name, w.review.VMID, event)
}

// conclude says what has become of the review's changes, and then removes a review that has none left.
func (w *heldWork) conclude(ctx context.Context, done string, failed []review.Change) error {
	for _, c := range failed {
		report.Say(report.Escape(fmt.Sprintf("conflict: %s was not %s: %s", c.Name, done, c.Problem)))
	}
	report.Say(done + " " + review.Count(len(w.changes)-len(failed)))
	if len(failed) > 0 {
		return statusLeft
	}
	_, err := w.sweep(ctx)
	return err
}

func (w *heldWork) discardReview(ctx context.Context) (err error) {
	if w.whole {
		// This works even if the host's folder has gone.
		claim, idle := w.home.claimIfIdle(w.name)
		if claim != nil {
			defer claim.Release()
		}
		if idle {
			if err := w.review.Remove(); err != nil {
				return err
			}
			report.Say("discarded every change")
			w.home.sweepClones()
			return nil
		}
	}
	if w.changes, err = w.review.List(ctx, false); err != nil {
		return err
	}
	dropped := slices.Clone(w.changes)
	for _, repository := range w.review.Repositories {
		dropped = append(dropped, repository.Changes...)
	}
	w.changes = dropped
	failed, err := w.review.Discard(ctx, dropped)
	if err != nil {
		return err
	}
	return w.conclude(ctx, "discarded", failed)
}
