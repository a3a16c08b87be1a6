package review

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
)

func (c Change) key() string { return strconv.Quote(fmt.Sprint(c.Share, "/", c.Path)) }

func (c Change) outcome() string { return fmt.Sprintf("%o %s", c.After.Mode, c.After.Hash) }

// looked is among what has been shown, even if that was nothing, until all of it has been applied or discarded.
const looked = "looked"

// selects reports whether the change with a key is among the selected ones.
func (r *Review) selects(key string) (name string, selected bool) {
	text, _ := strconv.Unquote(key) // Then it is no change's key.
	number, name, _ := strings.Cut(text, "/")
	share, err := strconv.Atoi(number)
	under, selected := r.under[share]
	if err != nil || !selected {
		return name, false
	}
	return name, under == nil || slices.ContainsFunc(under, func(top string) bool { return strings.HasPrefix(name+"/", top+"/") })
}

func (r *Review) editShown(edit func(store.Shown)) error {
	shown, err := r.Shown()
	if err != nil {
		return err
	}
	edit(shown)
	return r.SetShown(shown)
}

// NoteLooking records that a diff has begun. If it gets no further, it has shown nothing.
func (r *Review) NoteLooking() error {
	return r.editShown(func(shown store.Shown) { shown.Paths[looked] = "" })
}

// NoteLook records that these are all the selected changes, and that the user is about to be shown them.
func (r *Review) NoteLook(changes []Change) error {
	return r.editShown(func(shown store.Shown) {
		maps.DeleteFunc(shown.Paths, func(key, _ string) bool {
			_, selected := r.selects(key)
			return selected
		})
		for _, c := range changes {
			shown.Paths[c.key()] = c.outcome()
		}
		shown.Paths[looked] = ""
	})
}

// NoteSeen records that these changes' patches have all been written.
func (r *Review) NoteSeen(changes []Change) error {
	return r.editShown(func(shown store.Shown) {
		for _, c := range changes {
			if c.RunByHost && (!c.Unshown || c.After.Hash == "") {
				shown.Whole[c.key()] = c.outcome()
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
			delete(shown.Paths, looked)
		}
	})
}

// HasLooked reports whether a diff has begun since the review last had nothing that it had shown.
func (r *Review) HasLooked() (bool, error) {
	shown, err := r.Shown()
	return len(shown.Paths) > 0, err
}

// CheckLook refuses the selected changes unless they are just those that `quoll diff` last showed, if it has run.
func (r *Review) CheckLook(changes []Change) error {
	shown, err := r.Shown()
	if err != nil || len(shown.Paths) == 0 || len(changes) == 0 {
		return err
	}
	var differing []string
	for _, c := range changes {
		if shown.Paths[c.key()] != c.outcome() {
			differing = append(differing, fmt.Sprintf("%-8s %s", c.Verb(), report.Escape(c.Name)))
		}
		delete(shown.Paths, c.key())
	}
	// The rest may make no sense without a file that has gone, as with the two halves of a rename.
	for _, key := range slices.Sorted(maps.Keys(shown.Paths)) {
		isDeletion := shown.Paths[key] == Change{}.outcome()
		if name, selected := r.selects(key); selected && !isDeletion {
			differing = append(differing, "no longer changed: "+report.Escape(name))
		}
	}
	if len(differing) == 0 {
		return nil
	}
	return fmt.Errorf("nothing was applied, since these are not as `quoll diff` showed them:\n%s\nhint: look again with `quoll diff %s`", firstLines(differing), r.Name)
}

// maxListed bounds the changes that a refusal names.
const maxListed = 20

func firstLines(lines []string) string {
	if more := len(lines) - maxListed; more > 0 {
		lines = append(lines[:maxListed:maxListed], fmt.Sprint("and ", more, " more"))
	}
	return strings.Join(lines, "\n")
}

// Admit returns a clone.Refusal if any change is in conflict, or is one that the host's tools may run and was neither shown whole nor named.
func (r *Review) Admit(changes []Change) error {
	if err := r.refuseConflicts(changes); err != nil {
		return err
	}
	shown, err := r.Shown()
	if err != nil {
		return err
	}
	var unseen []string
	for _, c := range changes {
		if c.RunByHost && shown.Whole[c.key()] != c.outcome() && !slices.Contains(r.under[c.Share], c.Path) {
			unseen = append(unseen, report.Escape(c.Name))
		}
	}
	if len(unseen) > 0 {
		return clone.RefuseUnseen(r.Name, unseen)
	}
	return nil
}

func (r *Review) refuseConflicts(changes []Change) error {
	var lines []string
	for _, c := range changes {
		if c.Problem != "" {
			lines = append(lines, report.Escape(fmt.Sprintf("conflict: %s: %s", c.Name, c.Problem)))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return &clone.Refusal{
		Reason: "nothing was applied:\n" + firstLines(lines),
		Hint: fmt.Sprintf("to take the guest's version of a file, move yours aside and run `quoll apply %[1]s PATH`\n"+
			"hint: to keep yours, take what you want from `quoll diff %[1]s PATH` and run `quoll discard %[1]s PATH`", r.Name),
	}
}
