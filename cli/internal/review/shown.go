package review

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"quoll/cli/internal/refusal"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/hint"
)

// This file makes sure that what is applied is what the user was shown. store.Shown maps each change's key to its
// version.

func (c Change) key() string { return strconv.Quote(fmt.Sprint(c.Share, "/", c.Path)) }

// parseKey is the reverse of Change.key.
func parseKey(key string) (share int, name string, ok bool) {
	text, err := strconv.Unquote(key)
	if err != nil {
		return 0, "", false
	}
	number, name, _ := strings.Cut(text, "/")
	share, err = strconv.Atoi(number)
	return share, name, err == nil
}

// version identifies what the path becomes.
func (c Change) version() string { return fmt.Sprintf("%o %s", c.After.Mode, c.After.Hash) }

// diffMarker is a key that no change has. It records that a diff has run, even one that showed nothing, and stays
// until all that was shown has been applied or discarded.
const diffMarker = "looked"

func (r *Review) editShown(edit func(store.Shown)) error {
	shown, err := r.Shown()
	if err != nil {
		return err
	}
	edit(shown)
	return r.SetShown(shown)
}

// MarkDiffStarted records that a diff has begun. If it gets no further, it counts as having shown nothing.
func (r *Review) MarkDiffStarted() error {
	return r.editShown(func(shown store.Shown) { shown.Paths[diffMarker] = "" })
}

// MarkDiffed records that these are all the selected changes, and that the user is about to be shown them.
func (r *Review) MarkDiffed(changes []Change) error {
	return r.editShown(func(shown store.Shown) {
		maps.DeleteFunc(shown.Paths, func(key, _ string) bool {
			share, name, ok := parseKey(key)
			return ok && r.isSelected(share, name)
		})
		for _, c := range changes {
			shown.Paths[c.key()] = c.version()
		}
		shown.Paths[diffMarker] = ""
	})
}

// MarkReviewed records that all of these changes' patches have been written, so that the protected ones can be applied.
func (r *Review) MarkReviewed(changes []Change) error {
	return r.editShown(func(shown store.Shown) {
		for _, c := range changes {
			shownInFull := !c.Unshown || c.After.Hash == ""
			if c.RunByHost && shownInFull {
				shown.Whole[c.key()] = c.version()
			}
		}
	})
}

func (r *Review) forgetShown(changes []Change) error {
	return r.editShown(func(shown store.Shown) {
		for _, c := range changes {
			delete(shown.Paths, c.key())
			delete(shown.Whole, c.key())
		}
		if len(shown.Paths) == 1 {
			delete(shown.Paths, diffMarker)
		}
	})
}

// HasDiffed reports whether a diff has begun, and what it showed has not all been applied or discarded since.
func (r *Review) HasDiffed() (bool, error) {
	shown, err := r.Shown()
	return len(shown.Paths) > 0, err
}

// CheckUnchanged refuses the selected changes unless they are those that `quoll diff` last showed, if that has run.
func (r *Review) CheckUnchanged(changes []Change) error {
	shown, err := r.Shown()
	if err != nil || len(shown.Paths) == 0 || len(changes) == 0 {
		return err
	}
	var differing []string
	for _, c := range changes {
		if shown.Paths[c.key()] != c.version() {
			differing = append(differing, fmt.Sprintf("%-8s %s", c.Verb(), report.Escape(c.Name)))
		}
		delete(shown.Paths, c.key())
	}
	// The changes may make no sense without one that has gone, as with the two halves of a rename.
	deleted := Change{}.version()
	for _, key := range slices.Sorted(maps.Keys(shown.Paths)) {
		share, name, ok := parseKey(key)
		if ok && r.isSelected(share, name) && shown.Paths[key] != deleted {
			differing = append(differing, "no longer changed: "+report.Escape(name))
		}
	}
	//guard:changes-since-the-diff
	if len(differing) > 0 {
		problem := "nothing was applied, since these are not as `quoll diff` showed them:\n" + report.Lines(differing)
		return hint.New(problem, fmt.Sprintf("look again with `quoll diff %s`", r.Name))
	}
	return nil
}

// CheckApplicable refuses the changes if any is in conflict, or is protected and was neither shown in full nor named.
func (r *Review) CheckApplicable(changes []Change) error {
	if err := r.refuseConflicts(changes); err != nil {
		return err
	}
	shown, err := r.Shown()
	if err != nil {
		return err
	}
	var unseen []string
	for _, c := range changes {
		if c.RunByHost && shown.Whole[c.key()] != c.version() && !slices.Contains(r.selected[c.Share], c.Path) {
			unseen = append(unseen, c.Name)
		}
	}
	//guard:review-files-that-were-not-shown
	if len(unseen) > 0 {
		return refusal.Unseen(r.Name, unseen)
	}
	return nil
}

func (r *Review) refuseConflicts(changes []Change) error {
	var lines []string
	for _, c := range changes {
		if c.Problem != "" {
			lines = append(lines, refusal.ConflictLine(c.Name, c.Problem))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	const (
		takeGuests = "to take the guest's version of a file, move yours aside and run `quoll apply %s PATH`"
		keepYours  = "to keep yours, take what you want from `quoll diff %s PATH` and run `quoll discard %[1]s PATH`"
	)
	return refusal.Conflicts(lines, fmt.Sprintf(takeGuests, r.Name), fmt.Sprintf(keepYours, r.Name))
}
