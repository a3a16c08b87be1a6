package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"quoll/cli/internal/store"
	"quoll/schemas/agent"
	"quoll/schemas/control"
)

const (
	// flushTimeout bounds how long a guest can put off the cut of its power.
	flushTimeout = 30 * time.Second

	// silenceTimeout is for a guest that does not even answer.
	silenceTimeout = 6 * time.Second
)

// A PausedError says that a VM waits for the host's disk.
type PausedError struct{ VM, Reason string }

func (e *PausedError) Error() string {
	return fmt.Sprintf("%s is paused: %s\nhint: make room, and it goes on by itself; `quoll df` shows what Quoll keeps", e.VM, e.Reason)
}

// IsPaused reports whether err is a PausedError.
func IsPaused(err error) bool {
	_, paused := errors.AsType[*PausedError](err)
	return paused
}

// CheckNotPaused fails with a PausedError, or not at all.
func CheckNotPaused(vm store.VM) error {
	if status := Status(vm); status.State == control.Paused {
		return &PausedError{vm.Name, status.Reason}
	}
	return nil
}

// Flush returns when the guest says that its programs are suspended, and that their writes are in its shares and
// volumes, and with ownDisk on its disk. So it stays until the connection closes.
func Flush(ctx context.Context, vm store.VM, ownDisk bool) (io.Closer, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(awaitTrouble(ctx, vm)) }()
	kind := agent.Errand_flushShared
	if ownDisk {
		kind = agent.Errand_flush
	}
	flushed, err := hold(ctx, vm, kind, flushTimeout)
	switch {
	case err == nil:
		return flushed, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("its guest had not finished after %s", flushTimeout)
	case errors.Is(err, ErrUnknownErrand):
		return nil, errors.New("an older Quoll started it")
	}
	return nil, err
}

// awaitTrouble returns when ctx ends, or with the reason why the guest will not finish.
func awaitTrouble(ctx context.Context, vm store.VM) error {
	for heard := time.Now(); time.Since(heard) < silenceTimeout; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(200 * time.Millisecond):
		}
		if status := Probe(vm); status.State == control.Paused {
			return &PausedError{vm.Name, status.Reason}
		} else if status.State != Unresponsive {
			heard = time.Now()
		}
	}
	return errors.New("it does not answer")
}
