// Package hint lets an error carry the next step that its reader can take.
package hint

import (
	"errors"
	"fmt"
	"strings"
)

const separator = "\nhint: "

// An Error is a failure with advice on what to do about it. Its text has the advice on a line of its own.
type Error struct {
	Err  error
	Hint string
}

func (e *Error) Error() string { return e.Err.Error() + separator + e.Hint }
func (e *Error) Unwrap() error { return e.Err }

// Wrap gives err a hint. It returns nil if err is nil.
func Wrap(err error, hint string) error {
	if err == nil {
		return nil
	}
	return &Error{Err: err, Hint: hint}
}

// Wrapf is Wrap with a formatted hint.
func Wrapf(err error, format string, args ...any) error {
	return Wrap(err, fmt.Sprintf(format, args...))
}

// New returns an error with a fixed text and a hint.
func New(problem, hint string) error {
	return Wrap(errors.New(problem), hint)
}

// Split returns an error's text without its outermost hint, and that hint, which is empty if it has none.
func Split(err error) (problem, hint string) {
	hinted, ok := errors.AsType[*Error](err)
	if !ok {
		return err.Error(), ""
	}
	return strings.Replace(err.Error(), hinted.Error(), hinted.Err.Error(), 1), hinted.Hint
}
