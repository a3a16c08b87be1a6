package filetxn

import (
	"errors"

	"golang.org/x/sys/unix"

	"quoll/internal/hint"
)

// ChangedError means that the user has changed a path since the apply looked at it.
type ChangedError struct{ Path string }

func (e ChangedError) Error() string { return e.Unwrap().Error() }

// Unwrap returns the message and its hint, as a hint.Error.
func (e ChangedError) Unwrap() error { return hint.New(e.Path+" has changed meanwhile", "apply again") }

// HintIfDiskFull adds a hint to an error that a full disk has caused, and returns any other as it is.
func HintIfDiskFull(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return hint.Wrap(err, "make room on that disk, and apply again")
	}
	return err
}
