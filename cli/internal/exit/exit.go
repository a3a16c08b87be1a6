// Package exit has the statuses that quoll exits with, and turns a signal into one of them.
package exit

import (
	"context"
	"errors"
	"fmt"
	"os"

	"quoll/cli/internal/attach"
)

// A Status is an error that ends quoll with that exit status, and with nothing more to say.
type Status int

const (
	// Failed says that Quoll failed, and not the command that it ran.
	Failed Status = 125
	// Found says that a check ran, and found something wrong.
	Found Status = 1
	// NotDone says that some changes were not applied, discarded or brought in.
	NotDone Status = 1
)

func (s Status) Error() string { return fmt.Sprint("exit status ", int(s)) }

// IsStatus reports whether err is a Status. From Interruptible, that usually means a signal.
func IsStatus(err error) bool {
	_, is := errors.AsType[Status](err)
	return is
}

// WithResult returns err, or if that is nil the status of the guest's command, even zero.
func WithResult(result attach.Result, err error) error {
	if err != nil {
		return err
	}
	return Status(result.Status)
}

// Interruptible runs work until it ends or a signal comes. A signal cancels the context, and once
// work has returned, the error is that signal's Status.
func Interruptible(signals <-chan os.Signal, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	select {
	case err := <-done:
		return err
	case received := <-signals:
		cancel(Status(attach.SignalStatus(received)))
		<-done //nolint:errcheck // Whatever it says, the signal is the cause.
		return context.Cause(ctx)
	}
}

// UntilSignal is Interruptible for the signals that this process gets from now on.
func UntilSignal(work func(context.Context) error) error {
	return Interruptible(attach.CatchSignals(), work)
}
