// Package staging changes files in the user's folders, all of them or none.
//
// New files are first written to a stage, which is a directory on the same file system. Then each is exchanged with
// the file that it replaces, which stays in the stage. Only when every part of an apply has been moved is the
// decision recorded and the stages removed. Until then, a failure or a crash leads to everything being moved back.
//
// A guest chooses the paths. No link is followed on the way to one.
package staging

import (
	"errors"
	"fmt"
	"slices"

	"quoll/cli/internal/store"
)

// A Part is what an apply changes in one clone or review. It has been staged, and has a journal that names the decision.
// After a crash, its owner calls Finish if that decision was made, and otherwise TakeBack.
type Part interface {
	// Move makes the changes so that they can still be taken back.
	Move() error
	// Finish and TakeBack each end by removing the journal. Either can be repeated after a crash.
	Finish() error
	TakeBack() error
}

// Commit moves all the parts, or else takes all of them back.
func Commit(decision store.Decision, parts []Part) error {
	for _, part := range parts {
		if err := part.Move(); err != nil {
			return Abandon(err, parts)
		}
	}
	if err := decision.Make(); err != nil {
		return Abandon(err, parts)
	}
	var errs []error
	for _, part := range parts {
		errs = append(errs, part.Finish())
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("the changes were applied, and the next command will clear up after them: %w", err)
	}
	return decision.Forget()
}

// Abandon takes the parts back, and returns the cause with what has become of them.
func Abandon(cause error, parts []Part) error {
	var errs []error
	for _, part := range slices.Backward(parts) {
		errs = append(errs, part.TakeBack())
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%w\nand it could not be taken back: %w\nhint: the next command tries again", cause, err)
	}
	return fmt.Errorf("nothing was applied: %w", cause)
}

// Resume ends a part whose apply was cut off, and says how.
func Resume(decision store.Decision, part Part) (outcome string, _ error) {
	made, err := decision.Made()
	if err != nil {
		return "", err
	} else if made {
		return "finished", part.Finish()
	}
	return "taken back", part.TakeBack()
}
