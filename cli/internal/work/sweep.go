package work

import (
	"context"
	"slices"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/history"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
)

// Sweep finishes any apply or undo that was cut off. It then removes the checkpoints of VMs that have gone
// and left no work waiting. Every command but stop begins with it.
func Sweep(m vm.Manager) {
	history.Sweep(m)
	reviews := removeUnusedReviews(m)
	places := m.Clones("")
	if len(places) == 0 && reviews == 0 && len(m.Decisions()) == 0 {
		return
	}
	host, err := m.CloneHost()
	if err != nil {
		return // The command says so itself, if it needs the installation.
	}
	resumeApplies(m, host)
	for _, place := range places {
		if m.Exists(place.Name) || place.Locked() || isStillNeeded(m, place) {
			continue
		}
		// If this fails, the checkpoints stay, and `quoll diff` says why.
		_ = host.With(context.Background(), place, func(c *clone.Clone) error {
			if err := c.Publish(); err != nil {
				return err
			}
			return place.Remove()
		})
	}
}

// removeUnusedReviews removes those of VMs that have gone and had no file held. It counts the reviews that are in use.
func removeUnusedReviews(m vm.Manager) (inUse int) {
	for _, stored := range m.Reviews() {
		if !stored.IsUnused() {
			inUse++
			continue
		}
		if m.Exists(stored.Name) || stored.Locked() {
			continue
		}
		lock, err := stored.Lock()
		if err != nil {
			continue
		}
		if !m.Exists(stored.Name) && stored.IsUnused() {
			_ = stored.Remove() // If that fails, the next command does it.
		}
		_ = lock.Close() // Nothing was written to it.
	}
	return inUse
}

func isStillNeeded(m vm.Manager, place store.Clone) bool {
	status, err := clone.StatusOf(place)
	if err != nil {
		return true
	}
	if status.InReview {
		_, err := m.Review(place.Name)
		return err == nil
	}
	return status.HasWaitingWork()
}

// resumeApplies ends each apply that was cut off, and forgets the decisions that none needs any more.
func resumeApplies(m vm.Manager, host clone.Host) {
	decisions := m.Decisions()
	for _, err := range host.RecoverAll(context.Background()) {
		report.Warn(err)
	}
	for _, err := range review.RecoverAll(m.Home, host.Worker) {
		report.Warn(err)
	}
	for _, decision := range decisions {
		stored, _ := m.Review(decision.Name) // One that has gone is not being applied.
		if !stored.IsApplying() && !slices.ContainsFunc(m.Clones(decision.Name), clone.IsApplying) {
			_ = decision.Forget() // If that fails, the next command does it.
		}
	}
}

// removeIfEmpty removes a review that holds nothing more and that no guest can add to, and then sweeps.
// It says how much is left in the review.
func (w *Held) removeIfEmpty(ctx context.Context) (left string, _ error) {
	defer Sweep(w.manager)
	if w.review == nil {
		return "", nil
	}
	unlock, idle := w.manager.LockIfIdle(w.name)
	defer unlock()
	w.whole = true
	w.review.SelectAll()
	if err := w.listReview(ctx, false); err != nil {
		return "", err
	}
	files := len(w.changes)
	commits := 0
	for _, held := range w.clones {
		if held.inReview == nil {
			continue
		}
		status, err := clone.StatusOf(held.place)
		if err != nil {
			return "", err
		}
		files += len(held.merged)
		commits += status.Latest.Commits
	}
	switch {
	case commits > 0:
		return report.Count(commits, "commit") + " and " + review.Count(files), nil
	case files > 0:
		return review.Count(files), nil
	case idle:
		return "", w.review.Remove()
	}
	return "", nil
}
