package command

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/patch"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
)

// offerWork shows what an agent that has ended holds for the user. For a clone's work it asks what to do, if there is a terminal.
func (h home) offerWork(ctx context.Context, name string, s config.Spec) error {
	w, err := h.openHeld(name, nil)
	if err != nil {
		return err
	}
	defer w.close()
	asks := prompt.Possible() && len(s.Clones()) > 0
	patches := clone.NoPatches
	if asks {
		patches = clone.TextPatches
	}
	if err := w.look(ctx, patches); err != nil {
		return err
	}
	w.sayCommits()
	if rows := (&heldWork{clones: w.clones}).statRows(); len(rows) > 0 {
		report.Plain(strings.Join(patch.Stat(rows, maxListed), "\n"))
	}
	if len(w.changes) > 0 || w.isEmpty() && slices.ContainsFunc(s.Shares, config.Share.Holds) {
		sayChanges(" in the VM", strings.Split(review.Summary(w.changes), "\n")[:len(w.changes)])
	}
	waiting, branch := w.sayBranches()
	if !asks || len(waiting) == 0 || len(w.changes) > 0 {
		w.report(waiting)
		return nil
	}
	if err := w.showProtected(ctx); err != nil {
		return err
	}
	for {
		answer, _ := prompt.Line(ctx, fmt.Sprintf("[a]pply, [k]eep as the branch %s, see the [d]iff, or decide [L]ater?", branch)) // No answer is "later".
		switch answer {
		case "a", "apply":
			return explainRefusal(w.apply(ctx))
		case "k", "keep":
			return w.keep(ctx, branch)
		case "d", "diff":
			if err := w.showPatches(ctx); err != nil {
				return err
			}
		case "", "l", "later":
			w.report(waiting)
			return nil
		}
	}
}

// sayBranches says where each clone's work is, and returns what waits and the branch that has it.
func (w *heldWork) sayBranches() (waiting []string, branch string) {
	for _, held := range w.clones {
		status, err := clone.StatusOf(held.place)
		if err != nil {
			continue
		}
		sayBranch(status)
		if status.Waits() && !status.InReview {
			waiting, branch = append(waiting, status.Latest.Work()), status.Published.Branch
		}
	}
	return waiting, branch
}

// maxProtectedLines is how much of the files that the host's tools run is put before the question. Past it, the user has to ask for the diff.
const maxProtectedLines = 200

// showProtected shows those files whole, so that the answer can cover them.
func (w *heldWork) showProtected(ctx context.Context) error {
	var text strings.Builder
	for _, held := range w.clones {
		for _, file := range slices.Concat(held.view.Files, held.view.Committed) {
			if file.RunByHost {
				text.WriteString(file.Patch)
			}
		}
	}
	if text.Len() == 0 {
		return nil
	}
	if strings.Count(text.String(), "\n") > maxProtectedLines || text.Len() > 200*maxProtectedLines {
		report.Say("your own tools may run some of these files, so they are applied only once you have seen the diff")
		return nil
	}
	report.Say("your own tools may run these:")
	if _, err := fmt.Fprint(os.Stderr, patch.Visible(text.String())); err != nil {
		return err
	}
	return w.eachView(ctx, (*clone.Clone).NoteSeen)
}

func (w *heldWork) keep(ctx context.Context, branch string) error {
	err := w.eachView(ctx, func(c *clone.Clone, _ *clone.View) error { return c.Keep() })
	if err == nil {
		report.Say("kept as the branch " + branch)
	}
	return err
}
