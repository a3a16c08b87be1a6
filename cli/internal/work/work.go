// Package work shows, applies and discards the work that a VM holds for the user: its clones' commits and files,
// its changes to shares in review mode, and the held files of its live shares. Packages clone and review do that work,
// and this one joins them.
//
// All of that work is the guest's. Nothing is applied but what was shown, and it lands whole or not at all.
package work

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/refusal"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
	"quoll/internal/hint"
)

// Held is the work that one VM holds, or the part of it that the user has named. It must be closed.
type Held struct {
	manager vm.Manager
	name    string
	// whole is false if the user has named paths.
	whole bool

	clones []*heldClone
	// review is nil if there is none, or if none of the paths is in it.
	review *review.Review
	// changes are the review's files, once they have been listed.
	changes []review.Change
}

// A heldClone is a clone, or the commits in a review.
type heldClone struct {
	place store.Clone
	share config.Share
	only  clone.Selection
	// prefix tells its paths from those of the VM's other shares.
	prefix string
	view   *clone.View

	// inReview is set for a review's commits. merged are the review's changes that those commits deliver.
	inReview *review.Repository
	merged   []review.Change
}

// Open returns the work of a VM, which may have been removed, with only those paths if any are given.
// It holds the review's lock until Close is called.
func Open(m vm.Manager, name string, paths []string) (*Held, error) {
	statuses, err := cloneStatuses(m, name)
	if err != nil {
		return nil, err
	}
	stored, err := m.ReviewInUse(name)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	hasReview := err == nil
	if v, _, err := m.Find(name); err == nil && hasReview && !stored.OnlyHolds() && v.Supervised() {
		_ = client.SyncShares(v) // What a guest that does not answer has not sent is no part of its work yet.
	}

	w := &Held{manager: m, name: name, whole: len(paths) == 0}
	for _, c := range statuses {
		held := &heldClone{place: c.place, share: c.Share}
		if len(statuses) > 1 || hasReview {
			held.prefix = strings.TrimPrefix(c.Share.Guest, "/")
		}
		w.clones = append(w.clones, held)
	}
	here, _ := workdir.Real() // Without it, paths start at the share.
	if !w.whole {
		paths = w.selectInClones(paths, here, hasReview)
	}
	if !hasReview && len(paths) > 0 && len(m.Clones(name)) > 0 {
		return nil, fmt.Errorf("%s is in no clone that %s has", paths[0], name)
	}
	if !hasReview || !w.whole && len(paths) == 0 {
		return w, nil
	}
	if err := w.openReview(stored, paths, here); err != nil {
		return nil, err
	}
	return w, nil
}

// A cloneStatus is what a clone's record says, with where that clone is stored.
type cloneStatus struct {
	clone.Status
	place store.Clone
}

// cloneStatuses leaves out the clones that only hold a review's commits.
func cloneStatuses(m vm.Manager, name string) ([]cloneStatus, error) {
	if err := config.CheckVMName(name); err != nil {
		return nil, err
	}
	var all []cloneStatus
	for _, place := range m.Clones(name) {
		status, err := clone.StatusOf(place)
		if err != nil {
			return nil, err
		}
		if !status.InReview {
			all = append(all, cloneStatus{Status: status, place: place})
		}
	}
	return all, nil
}

func (w *Held) openReview(stored store.Review, paths []string, here string) error {
	worker, err := w.manager.Worker()
	if err != nil {
		return err
	}
	w.review, err = review.Open(w.manager.Home, worker, stored)
	if err != nil {
		return err
	}
	if err := w.review.Select(paths, here); err != nil {
		w.Close()
		return err
	}
	return nil
}

// Close releases the review's lock.
func (w *Held) Close() {
	if w.review != nil {
		w.review.Close()
	}
}

// selectInClones narrows the clones to the typed paths that are in them, and returns the other paths.
func (w *Held) selectInClones(paths []string, here string, hasReview bool) []string {
	var others []string
	for _, typed := range paths {
		if !w.selectFirstMatch(w.readings(typed, here, hasReview)) {
			others = append(others, typed)
		}
	}
	w.clones = slices.DeleteFunc(w.clones, func(c *heldClone) bool { return c.only == nil })
	return others
}

// readings returns the absolute paths that a typed one may mean: as a shell would take it, or as diff shows it.
func (w *Held) readings(typed, here string, hasReview bool) []string {
	switch {
	case filepath.IsAbs(typed):
		return []string{filepath.Clean(typed)}
	case len(w.clones) == 1 && !hasReview:
		return []string{filepath.Join(here, typed), filepath.Join(w.clones[0].share.Host, typed)}
	default:
		return []string{filepath.Join(here, typed), filepath.Join("/", typed)}
	}
}

// selectFirstMatch selects the first path that is in a clone, on the host or in the guest. It reports false if none is.
func (w *Held) selectFirstMatch(paths []string) bool {
	for _, candidate := range paths {
		for _, c := range w.clones {
			for _, root := range []string{c.share.Host, c.share.Guest} {
				if rest, inside := config.Within(root, candidate); inside {
					c.only = append(c.only, rest)
					return true
				}
			}
		}
	}
	return false
}

// projects are the directories that the work would be written to.
func (w *Held) projects() hosttool.Projects {
	var dirs hosttool.Projects
	for _, c := range w.clones {
		dirs = append(dirs, c.share.Host)
	}
	if w.review != nil {
		for _, share := range w.review.Shares {
			dirs = append(dirs, share.Host)
		}
	}
	return dirs
}

// listReview lists the review's files. If the whole is asked for, each repository's commits become one of the clones.
func (w *Held) listReview(ctx context.Context, withPatches bool) error {
	w.clones = slices.DeleteFunc(w.clones, func(c *heldClone) bool { return c.inReview != nil })
	if w.review == nil {
		return nil
	}
	var err error
	w.changes, err = w.review.List(ctx, withPatches)
	if err != nil || !w.whole {
		return err
	}
	for _, repository := range w.review.Repositories {
		if !repository.HasRefs() {
			continue
		}
		place, merged, err := w.review.TakeCommits(ctx, repository, w.changes)
		if err != nil {
			err = fmt.Errorf("cannot read the commits that %s has made in %s: %w", w.name, repository.Top, err)
			return hint.Wrapf(err, "to take only its files, run `quoll apply %s %s`", w.name, repository.Top)
		}
		w.changes = slices.DeleteFunc(w.changes, func(c review.Change) bool { return slices.Contains(merged, c) })
		w.clones = append(w.clones, &heldClone{
			place:    place,
			share:    config.Share{Host: repository.Top},
			prefix:   w.review.PrefixOf(repository),
			inReview: repository,
			merged:   merged,
		})
	}
	return nil
}

// load lists the review's changes and those of each clone's latest checkpoint, which it also puts on its branch.
func (w *Held) load(ctx context.Context, patches clone.Patches) error {
	if err := w.listReview(ctx, patches != clone.NoPatches); err != nil {
		return err
	}
	for _, held := range w.clones {
		err := w.manager.WithClone(ctx, held.place, func(c *clone.Clone) (err error) {
			held.view, err = c.View(0, held.only, patches, held.prefix)
			if err != nil {
				return err
			}
			report.Warn(c.Publish())
			return nil
		})
		if err != nil {
			return err
		}
		if held.inReview != nil {
			// The review shows these files itself.
			inReview := w.review.PathsIn(held.inReview, w.changes)
			held.view.Committed = slices.DeleteFunc(held.view.Committed, func(f clone.File) bool {
				_, shown := inReview[f.Path]
				return shown && !f.RunByHost
			})
		}
	}
	return nil
}

// isEmpty reports whether load has found nothing to apply.
func (w *Held) isEmpty() bool {
	hasWork := func(c *heldClone) bool { return len(c.view.Files) > 0 || len(c.view.Commits) > 0 }
	return len(w.changes) == 0 && !slices.ContainsFunc(w.clones, hasWork)
}

// eachView runs an operation on each clone, with what load found.
func (w *Held) eachView(ctx context.Context, operation func(*clone.Clone, *clone.View) error) error {
	for _, held := range w.clones {
		err := w.manager.WithClone(ctx, held.place, func(c *clone.Clone) error { return operation(c, held.view) })
		if err != nil {
			return err
		}
	}
	return nil
}

// ExplainRefusal prints a refusal, such as a conflict, and returns its exit status.
// It returns any other error as it is.
func ExplainRefusal(err error) error {
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		report.Say(refused.Error())
		return exit.NotDone
	}
	return err
}
