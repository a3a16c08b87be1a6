// Package filetxn changes files in the user's directories as one transaction: all of them or none.
//
// New files are first written to a stage, which is a directory on the same file system. Then each is exchanged with
// the file that it replaces, which stays in the stage. Only when every part of an apply has been moved is the
// decision to commit recorded, and the stages removed. Until then, a failure or a crash rolls everything back.
//
// A guest chooses the paths, so no symbolic link is followed on the way to one.
package filetxn

import (
	"errors"
	"fmt"
	"slices"

	"quoll/cli/internal/store"
	"quoll/internal/hint"
)

// Part is what an apply changes in one clone or review. It has been staged, and its journal names the decision.
// After a crash, its owner passes it to Recover.
type Part interface {
	// Move makes the changes, in a way that can still be rolled back.
	Move() error

	// Finish makes the changes permanent, and last removes the journal. It can be repeated after a crash.
	Finish() error

	// Rollback undoes as much of Move as was done, and last removes the journal. It can be repeated after a crash.
	Rollback() error
}

// Commit moves all the parts, or else rolls all of them back.
func Commit(decision store.Decision, parts []Part) error {
	for _, part := range parts {
		if err := part.Move(); err != nil {
			return Abort(err, parts)
		}
	}
	if err := decision.Make(); err != nil {
		return Abort(err, parts)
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

// Abort rolls the parts back. It returns cause, with what has become of them.
func Abort(cause error, parts []Part) error {
	var errs []error
	for _, part := range slices.Backward(parts) {
		errs = append(errs, part.Rollback())
	}
	if err := errors.Join(errs...); err != nil {
		err = fmt.Errorf("%w\nand it could not be taken back: %w", cause, err)
		return hint.Wrap(err, "the next command tries again")
	}
	return fmt.Errorf("nothing was applied: %w", cause)
}

// Recover ends a part whose apply was interrupted: it finishes the part if the decision was made, and otherwise
// rolls it back. outcome says which, in words for the user.
func Recover(decision store.Decision, part Part) (outcome string, err error) {
	made, err := decision.Made()
	if err != nil {
		return "", err
	}
	if made {
		return "finished", part.Finish()
	}
	return "taken back", part.Rollback()
}
