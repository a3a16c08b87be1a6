package vm

import (
	"context"
	"time"

	"quoll/cli/internal/client"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
)

// A VM is paused while the host's disk is full. This file is for the commands that would otherwise wait in silence.

// pausePollInterval is how soon a command that waits for a VM notices that it is paused.
const pausePollInterval = 2 * time.Second

// AnnouncePauses tells the user why a command makes no progress, until stop is called.
func AnnouncePauses(v store.VM) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	wasPaused := false
	go pollPaused(ctx, v, func(err error) {
		if err != nil && !wasPaused && ctx.Err() == nil {
			report.Interject(err.Error())
		}
		wasPaused = err != nil
	})
	return cancel
}

// untilPaused returns a context that ends when the VM is paused, for work that must not wait for disk space.
func untilPaused(parent context.Context, v store.VM) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	go pollPaused(ctx, v, func(err error) {
		if err != nil {
			cancel(err)
		}
	})
	return ctx, func() { cancel(nil) }
}

// pollPaused calls observe at each interval until ctx ends. The error is nil unless the VM is paused.
func pollPaused(ctx context.Context, v store.VM, observe func(error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pausePollInterval):
			observe(client.CheckNotPaused(v))
		}
	}
}
