package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/cli/internal/store"
	"quoll/internal/install"
)

// statusLeft says that some changes could not be applied, discarded or brought in.
const statusLeft = exitStatus(1)

func (h home) worker() (boot.Worker, error) {
	installation, err := install.Find()
	return boot.Worker{Install: installation, Limits: h.limits}, err
}

// heldWork is what a VM holds for the user: its clones' work, and its changes in review mode.
type heldWork struct {
	home home
	name string
	// whole is false if the user has named paths.
	whole bool

	clones []*heldClone
	// review is nil if there is none, or if none of the paths is in it. changes are its files, once they have been listed.
	review  *review.Review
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

// openHeld takes the review's lock, until close is called.
func (h home) openHeld(name string, paths []string) (*heldWork, error) {
	if err := config.CheckVMName(name); err != nil {
		return nil, err
	}
	held := &heldWork{home: h, name: name, whole: len(paths) == 0}
	for _, place := range h.Clones(name) {
		status, err := clone.StatusOf(place)
		if err != nil {
			return nil, err
		} else if !status.InReview {
			held.clones = append(held.clones, &heldClone{place: place, share: status.Share})
		}
	}
	stored, err := h.Review(name)
	hasReview := err == nil
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for _, c := range held.clones {
		if len(held.clones) > 1 || hasReview {
			c.prefix = c.share.Guest[1:]
		}
	}
	here, _ := realFolder() // Without it, paths start at the share.
	if !held.whole {
		paths = slices.DeleteFunc(slices.Clone(paths), func(typed string) bool { return held.selectInClone(typed, here, hasReview) })
		held.clones = slices.DeleteFunc(held.clones, func(c *heldClone) bool { return c.only == nil })
	}
	if !hasReview && len(paths) > 0 && len(h.Clones(name)) > 0 {
		return nil, fmt.Errorf("%s is in no clone that %s has", paths[0], name)
	} else if !hasReview || !held.whole && len(paths) == 0 {
		return held, nil
	}
	worker, err := h.worker()
	if err != nil {
		return nil, err
	}
	if held.review, err = review.Open(h.Home, worker, stored); err != nil {
		return nil, err
	}
	if err := held.review.Select(paths, here); err != nil {
		held.close()
		return nil, err
	}
	return held, nil
}

func (w *heldWork) close() {
	if w.review != nil {
		w.review.Close()
	}
}

// selectInClone reports whether a path is in one of the clones. It is as the host or the guest would name it, or as it is shown.
func (w *heldWork) selectInClone(typed, here string, hasReview bool) bool {
	candidates := []string{filepath.Join("/", typed)}
	if !filepath.IsAbs(typed) && len(w.clones) == 1 && !hasReview {
		candidates = []string{filepath.Join(here, typed), filepath.Join(w.clones[0].share.Host, typed)}
	} else if !filepath.IsAbs(typed) {
		candidates = []string{filepath.Join(here, typed), candidates[0]}
	}
	for _, candidate := range candidates {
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

// projects are the folders that the work would be written to.
func (w *heldWork) projects() (folders hosttool.Projects) {
	for _, c := range w.clones {
		folders = append(folders, c.share.Host)
	}
	if w.review != nil {
		for _, share := range w.review.Shares {
			folders = append(folders, share.Host)
		}
	}
	return folders
}

// listReview lists the review's files. If the whole is asked for, it makes each repository's commits one of the clones.
func (w *heldWork) listReview(ctx context.Context, patches bool) (err error) {
	w.clones = slices.DeleteFunc(w.clones, func(c *heldClone) bool { return c.inReview != nil })
	if w.review == nil {
		return nil
	}
	if w.changes, err = w.review.List(ctx, patches); err != nil || !w.whole {
		return err
	}
	for _, repository := range w.review.Repositories {
		if !repository.HasRefs() {
			continue
		}
		place, merged, err := w.review.TakeCommits(ctx, repository, w.changes)
		if err != nil {
			return fmt.Errorf("cannot read the commits that %s has made in %s: %w\nhint: to take only its files, run `quoll apply %[1]s %[2]s`", w.name, repository.Top, err)
		}
		w.changes = slices.DeleteFunc(w.changes, func(c review.Change) bool { return slices.Contains(merged, c) })
		w.clones = append(w.clones, &heldClone{
			place: place, share: config.Share{Host: repository.Top}, prefix: w.review.PrefixOf(repository), inReview: repository, merged: merged,
		})
	}
	return nil
}

// look describes the latest checkpoint of each clone, and puts it on its branch.
func (w *heldWork) look(ctx context.Context, patches clone.Patches) error {
	if err := w.listReview(ctx, patches != clone.NoPatches); err != nil {
		return err
	}
	for _, held := range w.clones {
		err := w.home.withClone(ctx, held.place, func(c *clone.Clone) (err error) {
			if held.view, err = c.View(0, held.only, patches, held.prefix); err != nil {
				return err
			}
			if err := c.Publish(); err != nil {
				report.Say("warning: " + err.Error())
			}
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

// isEmpty reports whether look has found nothing to apply.
func (w *heldWork) isEmpty() bool {
	return len(w.changes) == 0 && !slices.ContainsFunc(w.clones, func(c *heldClone) bool { return len(c.view.Files)+len(c.view.Commits) > 0 })
}

// eachView runs an operation on each clone, with what look found.
func (w *heldWork) eachView(ctx context.Context, operation func(*clone.Clone, *clone.View) error) error {
	for _, held := range w.clones {
		if err := w.home.withClone(ctx, held.place, func(c *clone.Clone) error { return operation(c, held.view) }); err != nil {
			return err
		}
	}
	return nil
}

// withHeld gives act the work of the VM that the first argument names, or of this folder's, with the other arguments' paths selected.
func withHeld(act func(context.Context, *heldWork) error) func(*cobra.Command, []string) error {
	return withHome(func(home home, _ *cobra.Command, args []string) error {
		name, err := home.nameOrHere(args)
		if err != nil {
			return err
		}
		if _, absent := home.Review(name); absent != nil && len(home.Clones(name)) == 0 {
			_, record, err := find(home, name)
			if err != nil {
				return err
			} else if !slices.ContainsFunc(record.Settings.Shares, config.Share.Holds) {
				return fmt.Errorf("%s has no share in review mode, and no clone\nhint: make one with --share FOLDER:review or --share FOLDER:clone", name)
			}
		}
		held, err := home.openHeld(name, args[min(1, len(args)):])
		if err != nil {
			return err
		}
		defer held.close()
		return explainRefusal(interruptible(attach.Signals(), func(ctx context.Context) error { return act(ctx, held) }))
	})
}

// explainRefusal turns a conflict into its status.
func explainRefusal(err error) error {
	if refusal, ok := errors.AsType[*clone.Refusal](err); ok {
		report.Say(refusal.Error())
		return statusLeft
	}
	return err
}

// nameOrHere returns the first argument, or with none the one VM that holds changes to the caller's folder.
func (h home) nameOrHere(args []string) (string, error) {
	if len(args) > 0 {
		return args[0], nil
	}
	here, err := realFolder()
	if err != nil {
		return "", err
	}
	var names []string
	consider := func(name string, shares ...config.Share) {
		for _, share := range shares {
			if _, inside := config.Within(share.Host, here); inside && share.Holds() {
				names = config.Union(names, name)
			}
		}
	}
	vms, err := h.VMs()
	for _, vm := range vms {
		record, _ := vm.Record() // Then it has no share.
		consider(vm.Name, record.Settings.Shares...)
	}
	for _, place := range h.Clones("") {
		status, _ := clone.StatusOf(place) // Likewise.
		consider(place.Name, status.Share)
	}
	for _, stored := range h.Reviews() {
		consider(stored.Name, stored.Shares...)
	}
	switch {
	case err != nil:
		return "", err
	case len(names) == 0:
		return "", errors.New("no VM holds changes to this folder\nhint: give a VM's name; `quoll ls` lists them")
	case len(names) > 1:
		return "", fmt.Errorf("several VMs hold changes to this folder\nhint: name one of %s", strings.Join(names, ", "))
	}
	return names[0], nil
}

// sweep removes what holds nothing more and that no guest can add to, and says how much is left in the review.
func (w *heldWork) sweep(ctx context.Context) (left string, _ error) {
	defer w.home.sweepClones()
	if w.review == nil {
		return "", nil
	}
	claim, idle := w.home.claimIfIdle(w.name)
	if claim != nil {
		defer claim.Release()
	}
	w.whole = true
	w.review.SelectAll()
	if err := w.listReview(ctx, false); err != nil {
		return "", err
	}
	files, commits := len(w.changes), 0
	for _, held := range w.clones {
		if held.inReview != nil {
			status, err := clone.StatusOf(held.place)
			if err != nil {
				return "", err
			}
			files, commits = files+len(held.merged), commits+status.Latest.Commits
		}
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

// claimIfIdle returns no claim for a VM that has gone.
func (h home) claimIfIdle(name string) (_ *store.Claim, idle bool) {
	vm, err := h.VM(name)
	if err != nil {
		return nil, errors.Is(err, store.ErrNoVM)
	}
	claim, err := vm.Claim(0)
	return claim, err == nil
}

// reportHeld tells the user of the work that outlives a VM.
func (h home) reportHeld(name string) {
	held, err := h.openHeld(name, nil)
	if err != nil {
		report.Say(fmt.Sprintf("warning: the changes of %s are kept, and cannot be listed: %v", name, err))
		return
	}
	defer held.close()
	var kept []string
	for _, c := range held.clones {
		if status, err := clone.StatusOf(c.place); err == nil {
			sayBranch(status)
			if status.Waits() {
				kept = append(kept, status.Latest.Work())
			}
		}
	}
	held.report(kept)
}

// report says what waits in the review, and in the clones.
func (w *heldWork) report(inClones []string) {
	left, err := w.sweep(context.Background())
	if err != nil {
		report.Say(fmt.Sprintf("warning: the changes of %s are kept, and cannot be listed: %v", w.name, err))
	} else if left != "" {
		inClones = append(inClones, left)
	}
	if len(inClones) > 0 {
		report.Say(fmt.Sprintf("kept %s for review\nhint: see them with `quoll diff %s`, then run `quoll apply %[2]s` or `quoll discard %[2]s`", strings.Join(inClones, " and "), w.name))
	}
}
