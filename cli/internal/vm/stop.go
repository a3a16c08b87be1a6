package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/hint"
	"quoll/schemas/control"
)

// Stop checkpoints the VM's clones, shuts its guest down, and returns when it has ended. It may be stopped already.
func (m Manager) Stop(v store.VM) error {
	record, _ := v.RecordInForce() // One that cannot be read has no clone.
	saved := false
	if v.Supervised() {
		err := m.saveClones(context.Background(), v)
		if err != nil {
			report.Say(fmt.Sprintf("warning: the newest work of %s is only on its disk: %v", v.Name, err))
		}
		saved = err == nil
	}
	forced, err := client.Stop(v, false)
	if client.IsPaused(err) {
		return hint.Wrapf(err, "it then finishes stopping; `quoll stop -f %s` gives up what it has not synced", v.Name)
	}
	if forced {
		report.Say(fmt.Sprintf("the stop of %s was forced, so what it had not synced is lost", v.Name))
	}
	lock, lockErr := v.LockRun(0)
	if lockErr != nil {
		return err // It runs still, or again.
	}
	defer lock.Release()
	_ = lock.DropTmp() // If that fails, the next start does it.
	// A command of the VM's own may have worked on after the checkpoint.
	if saved && !forced && len(record.Args()) == 0 {
		// If that fails, the VM is booted when its work is next read.
		_ = m.EachClone(context.Background(), v.Name, record.Settings, (*clone.Clone).Stopped)
	}
	return err
}

// ForceStop has the guest flush what it has written, and then powers it off with no shutdown.
func (m Manager) ForceStop(v store.VM) error {
	err := warnIfUnflushed(powerOff(attach.CatchSignals(), v, true))
	if lock, lockErr := v.LockRun(0); lockErr == nil {
		_ = lock.DropTmp() // If that fails, the next start does it.
		lock.Release()
	}
	return err
}

// persistentMounts names the shares and volumes that a VM writes, and that stay when it has gone.
func persistentMounts(s config.Spec) []string {
	var names []string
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

// A flushError says that a VM was powered off before its last writes to those places were safe.
type flushError struct {
	vm     string
	places []string
	cause  error
}

func (e *flushError) Error() string {
	cause, _ := hint.Split(e.cause) // Its hint was for a VM that still ran.
	return fmt.Sprintf("the stop of %s was forced, and it could not be flushed: %s\n", e.vm, cause) +
		"what it had not synced is lost from " + strings.Join(e.places, ", ")
}

var (
	errShutdownForced = errors.New("its guest did not shut down in good order")
	errInterrupted    = errors.New("this command was interrupted")
)

// warnIfUnflushed turns a flushError into a warning, since the VM has stopped as it was told to.
func warnIfUnflushed(err error) error {
	if _, unflushed := errors.AsType[*flushError](err); unflushed {
		report.Warn(err)
		return nil
	}
	return err
}

// powerOff has the guest flush its shares and volumes, and with ownDisk its disk, and then ends the VM
// whatever came of that. A signal cuts the flush short.
func powerOff(signals <-chan os.Signal, v store.VM, ownDisk bool) error {
	record, _ := v.RecordInForce() // One that cannot be read can still be stopped.
	places := persistentMounts(record.Settings)
	if ownDisk {
		places = slices.Insert(places, 0, "its disk")
	}
	var flushErr error
	if len(places) > 0 && hasBooted(v) {
		flushErr = exit.Interruptible(signals, func(ctx context.Context) error { return flushAndStop(ctx, v, ownDisk) })
	}
	if exit.IsStatus(flushErr) {
		flushErr = errInterrupted
	}
	if !v.Supervised() && !errors.Is(flushErr, errShutdownForced) {
		flushErr = nil // It is ending by itself.
	}
	if _, err := client.Stop(v, true); err != nil {
		return err
	}
	if flushErr != nil {
		return &flushError{vm: v.Name, places: places, cause: flushErr}
	}
	return nil
}

func hasBooted(v store.VM) bool {
	state := client.Status(v).State
	return state != client.Stopped && state != control.Starting
}

func flushAndStop(ctx context.Context, v store.VM, ownDisk bool) error {
	flushed, err := client.Flush(ctx, v, ownDisk)
	if client.IsPaused(err) {
		return shutDown(ctx, v) // Only a guest that shuts down may use the host's reserve of disk space.
	}
	if err != nil {
		return err
	}
	defer flushed.Close()
	_, err = client.Stop(v, true)
	return err
}

// shutDown stops a VM in good order. If ctx ends first, the VM goes on stopping.
func shutDown(ctx context.Context, v store.VM) error {
	stopped := make(chan error, 1)
	go func() {
		forced, err := client.Stop(v, false)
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
