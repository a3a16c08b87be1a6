package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/schemas/control"
)

// This file ends a guest without a shutdown, and tells the user of one that is paused.

// outliving names the shares and volumes that a VM writes, and that stay when it has gone.
func outliving(s config.Spec) (names []string) {
	for _, volume := range s.Volumes {
		if !volume.ReadOnly {
			names = append(names, "the volume "+volume.Name)
		}
	}
	for _, share := range s.Shares {
		if share.Writable() || share.Mode == config.Review {
			names = append(names, "the share of "+share.Host)
		}
	}
	return names
}

// A flushError says that a VM's power was cut before its last writes were safe.
type flushError struct {
	vm     string
	places []string
	cause  error
}

func (e *flushError) Error() string {
	cause, _, _ := strings.Cut(e.cause.Error(), "\n")
	return fmt.Sprintf("the stop of %s was forced, and it could not be flushed: %s\nwhat it had not synced is lost from %s", e.vm, cause, strings.Join(e.places, ", "))
}

// warnIfUnflushed turns a flushError into a warning, since the VM has stopped as it was told to.
func warnIfUnflushed(err error) error {
	if _, unflushed := errors.AsType[*flushError](err); unflushed {
		report.Say("warning: " + err.Error())
		return nil
	}
	return err
}

// cutPower has the guest flush its shares and volumes, and with ownDisk its disk, and then ends the VM
// whatever came of that. A signal cuts the flush short.
func cutPower(signals <-chan os.Signal, vm store.VM, ownDisk bool) error {
	record, _ := vm.InForce() // One that cannot be read can still be stopped.
	places := outliving(record.Settings)
	if ownDisk {
		places = slices.Insert(places, 0, "its disk")
	}
	var flushErr error
	if len(places) > 0 && !slices.Contains([]string{client.Stopped, control.Starting}, client.Status(vm).State) {
		flushErr = interruptible(signals, func(ctx context.Context) error { return flushAndStop(ctx, vm, ownDisk) })
	}
	if _, interrupted := errors.AsType[exitStatus](flushErr); interrupted {
		flushErr = errors.New("this command was interrupted")
	}
	if !vm.Supervised() && !errors.Is(flushErr, errShutdownForced) {
		flushErr = nil // It is ending by itself.
	}
	if _, err := client.Stop(vm, true); err != nil || flushErr == nil {
		return err
	}
	return &flushError{vm.Name, places, flushErr}
}

var errShutdownForced = errors.New("its guest did not shut down in good order")

func flushAndStop(ctx context.Context, vm store.VM, ownDisk bool) error {
	flushed, err := client.Flush(ctx, vm, ownDisk)
	if client.IsPaused(err) {
		return shutDown(ctx, vm) // Only a guest that shuts down may use the host's reserve.
	} else if err != nil {
		return err
	}
	defer flushed.Close()
	_, err = client.Stop(vm, true)
	return err
}

// shutDown stops a VM in good order. If ctx ends first, the VM goes on stopping.
func shutDown(ctx context.Context, vm store.VM) error {
	stopped := make(chan error, 1)
	go func() {
		forced, err := client.Stop(vm, false)
		if forced {
			err = errShutdownForced
		}
		stopped <- err
	}()
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// pausePollInterval is how soon a command that waits for a VM says that it is paused.
const pausePollInterval = 2 * time.Second

// announcePauses tells the user why a command makes no progress, until the function that it returns is called.
func announcePauses(vm store.VM) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for said := false; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pausePollInterval):
			}
			err := client.CheckNotPaused(vm)
			if err != nil && !said && ctx.Err() == nil {
				report.Interject(err.Error())
			}
			said = err != nil
		}
	}()
	return cancel
}

// untilPaused returns a context that ends when the VM is paused, for work that must not wait for room.
func untilPaused(parent context.Context, vm store.VM) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pausePollInterval):
			}
			if err := client.CheckNotPaused(vm); err != nil {
				cancel(err)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
