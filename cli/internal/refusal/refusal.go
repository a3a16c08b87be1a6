// Package refusal is the error of an apply or a sync that has changed nothing, because the user must decide something
// first. Clones and reviews share it. The paths in its messages are a guest's, so they are escaped.
package refusal

import (
	"errors"
	"fmt"

	"quoll/cli/internal/report"
	"quoll/internal/hint"
)

// Error says why nothing was changed, and what the user can do. It is no failure of Quoll's.
type Error struct {
	Reason string
	Hints  []string
}

// New returns a refusal.
func New(reason string, hints ...string) *Error { return &Error{Reason: reason, Hints: hints} }

func (e *Error) Error() string { return e.Unwrap().Error() }

// Unwrap returns the reason, inside a hint.Error for each hint.
func (e *Error) Unwrap() error {
	err := errors.New(e.Reason)
	for _, advice := range e.Hints {
		err = hint.Wrap(err, advice)
	}
	return err
}

// ConflictLine describes one path that cannot be applied, for Conflicts.
func ConflictLine(path, reason string) string {
	return report.Escape(fmt.Sprintf("conflict: %s: %s", path, reason))
}

// Conflicts refuses an apply that has conflicts. It lists the first of the lines, which are from ConflictLine.
func Conflicts(lines []string, hints ...string) *Error {
	return New("nothing was applied:\n"+report.Lines(lines), hints...)
}

// Unseen refuses to apply files that the host's tools may run, and that were neither shown in full nor named.
func Unseen(vm string, files []string) *Error {
	const (
		reason = "nothing was applied, since your own tools may run these, and they have not been shown whole: "
		advice = "look with `quoll diff %s`; to take one that cannot be shown, name it with `quoll apply %[1]s PATH`"
	)
	return New(reason+report.Escape(report.Names(files)), fmt.Sprintf(advice, vm))
}
