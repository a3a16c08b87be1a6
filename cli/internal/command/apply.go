package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/cli/internal/staging"
	"quoll/internal/audit"
)

func applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "apply [NAME [PATH...]]", Short: "Bring a VM's commits and changes into your own folder",
		Long: "Bring a VM's commits and changes into your own folder.\n" +
			"Commits go on your branch, and the rest is merged with your files, whole or not at all. With paths, only those files are changed.",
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
	if err := w.admit(ctx); err != nil || prompt.Yes(ctx, "Apply?") {
		return err
	}
	report.Say("nothing was applied")
	return statusLeft
}

func (w *heldWork) agreedBefore(ctx context.Context) error {
	if err := w.look(ctx, clone.NoPatches); err != nil {
		return err
	}
	if err := w.checkLook(ctx); err != nil {
		return err
	}
	if err := w.admit(ctx); err != nil {
		return err
	}
	w.sayCommits()
	if all := w.allChanges(); len(all) > 0 {
		report.Plain(review.Summary(all))
	}
	return nil
}

// checkLook refuses work that is not what `quoll diff` last showed, if it has run.
func (w *heldWork) checkLook(ctx context.Context) error {
	if w.review == nil {
		return w.eachView(ctx, (*clone.Clone).CheckLook)
	}
	if w.isEmpty() {
		return nil // An apply that was cut off may have delivered it all.
	}
	if err := w.review.CheckLook(w.changes); err != nil {
		return err
	}
	looked, err := w.review.HasLooked()
	if err != nil {
		return err
	}
	return w.eachView(ctx, func(c *clone.Clone, v *clone.View) error {
		// The guest may have made its first commit since.
		if looked && c.Status().InReview && len(v.Commits) > 0 {
			if err := c.NoteLooking(); err != nil {
				return err
			}
		}
		return c.CheckLook(v)
	})
}

// admit refuses conflicts, and files that the host's tools may run unless they were shown whole or named.
func (w *heldWork) admit(ctx context.Context) error {
	if w.review != nil {
		if err := w.review.Admit(w.changes); err != nil {
			return err
		}
	}
	return w.eachView(ctx, (*clone.Clone).Admit)
}

// withAllClones holds the lock of every clone at once.
func (w *heldWork) withAllClones(ctx context.Context, opened []*clone.Clone, operation func([]*clone.Clone) error) error {
	if len(opened) == len(w.clones) {
		return operation(opened)
	}
	return w.home.withClone(ctx, w.clones[len(opened)].place, func(c *clone.Clone) error {
		return w.withAllClones(ctx, append(opened, c), operation)
	})
}

// apply makes the changes that look has found, in all the clones and shares or in none.
func (w *heldWork) apply(ctx context.Context) error {
	err := w.withAllClones(ctx, nil, func(clones []*clone.Clone) error {
		outcomes, err := w.commit(ctx, clones)
		w.noteApplied(clones, outcomes, err)
		if err != nil {
			return staging.Explain(err)
		}
		for i, c := range clones {
			if err := c.NoteApplied(w.clones[i].view); err != nil {
				return err
			}
			w.clones[i].sayApplied(outcomes[i])
			if err := c.Publish(); err != nil {
				report.Say("warning: " + err.Error())
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if w.review != nil || len(w.clones) == 0 {
		report.Say("applied " + review.Count(len(w.changes)))
	}
	if w.review != nil {
		if err := w.forgetDelivered(ctx); err != nil {
			return err
		}
	}
	_, err = w.sweep(ctx)
	return err
}

// commit merges each clone again, since the user may have changed files while they were being asked.
func (w *heldWork) commit(ctx context.Context, clones []*clone.Clone) (outcomes []clone.Outcome, err error) {
	for i, held := range w.clones {
		if held.view, err = clones[i].View(held.view.Number, held.only, clone.NoPatches, held.prefix); err != nil {
			return nil, err
		}
		if err := clones[i].Admit(held.view); err != nil {
			return nil, err
		}
	}
	decision := w.home.NewDecision(w.name)
	var parts []staging.Part
	for i, held := range w.clones {
		staged, outcome, err := clones[i].Stage(decision, held.view)
		if err != nil {
			return nil, staging.Abandon(err, parts)
		}
		parts, outcomes = append(parts, staged...), append(outcomes, outcome)
	}
	if len(w.changes) > 0 {
		part, err := w.review.Stage(ctx, decision, w.changes)
		if err != nil {
			return nil, staging.Abandon(err, parts)
		}
		// The review's files come last, so that git moves the branches while its config is still the user's own.
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return outcomes, nil
	}
	return outcomes, staging.Commit(decision, parts)
}

func (held *heldClone) sayApplied(outcome clone.Outcome) {
	if held.inReview == nil || outcome.Commits+outcome.Files > 0 {
		report.Say("applied " + report.Escape(outcome.String()))
	}
	if len(outcome.Before) > 0 {
		report.Say(report.Escape("it changed files that you had not committed; your versions are kept as " + clone.Some(outcome.Before)))
	}
	if len(outcome.NotRun) > 0 {
		report.Say(report.Escape("warning: these files did not go through the filters that run "+clone.Some(outcome.NotRun)) + ", since those are in the project")
	}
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

// noteApplied writes a line in the journal for each clone, and one for the review.
func (w *heldWork) noteApplied(clones []*clone.Clone, outcomes []clone.Outcome, err error) {
	note := func(vmID, target, applied string) {
		event := audit.Event{Kind: audit.EventApply, Target: target, Reason: applied + " applied"}
		if err != nil {
			event.Reason = "it failed: " + err.Error()
		}
		w.home.note(w.name, vmID, event)
	}
	for i, c := range clones {
		var outcome clone.Outcome
		if err == nil {
			outcome = outcomes[i]
		}
		note(c.Status().VMID, w.clones[i].share.Host, outcome.String())
	}
	var folders []string
	for _, change := range w.changes {
		folders = config.Union(folders, w.review.Shares[change.Share].Host)
	}
	if len(folders) > 0 {
		note(w.review.VMID, strings.Join(folders, ", "), review.Count(len(w.changes)))
	}
}

// resumeApplies ends each apply that was cut off, and forgets the decisions that no journal needs any more.
func (h home) resumeApplies(worker boot.Worker) {
	decisions := h.Decisions()
	errs := clone.Host{Home: h.Home, Worker: worker}.ResumeAll(context.Background())
	for _, err := range append(errs, review.ResumeAll(h.Home, worker)...) {
		report.Say("warning: " + err.Error())
	}
	for _, decision := range decisions {
		stored, _ := h.Review(decision.Name) // One that has gone has no journal.
		if !stored.IsApplying() && !slices.ContainsFunc(h.Clones(decision.Name), clone.IsApplying) {
			_ = decision.Forget() // If not, the next command does.
		}
	}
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
	for _, c := range failed {
		report.Say(report.Escape(fmt.Sprintf("conflict: %s was not discarded: %s", c.Name, c.Problem)))
	}
	report.Say("discarded " + review.Count(len(dropped)-len(failed)))
	if len(failed) > 0 {
		return statusLeft
	}
	_, err = w.sweep(ctx)
	return err
}
