package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/transfer"
	"quoll/schemas/control"
)

// This file has what each step of a VM's life does for its shares in clone mode.

func (h home) withClone(ctx context.Context, place store.Clone, operation func(*clone.Clone) error) error {
	worker, err := h.worker()
	if err != nil {
		return err
	}
	return clone.Host{Home: h.Home, Worker: worker}.With(ctx, place, operation)
}

// eachClone runs an operation on each of a VM's clones that has been made.
func (h home) eachClone(ctx context.Context, name string, s config.Spec, operation func(*clone.Clone) error) error {
	var errs []error
	for _, share := range s.Clones() {
		if err := h.withClone(ctx, h.Clone(name, share.Key()), operation); !errors.Is(err, clone.ErrNoClone) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// prepareClones takes the first snapshot of each repository, before the VM boots.
func (h home) prepareClones(ctx context.Context, name string, record store.Record) error {
	for _, share := range record.Settings.Clones() {
		worker, err := h.worker()
		if err != nil {
			return err
		}
		if err := (clone.Host{Home: h.Home, Worker: worker}).Create(ctx, name, record, share); err != nil {
			return err
		}
	}
	return h.eachClone(ctx, name, record.Settings, func(c *clone.Clone) error { return c.Starting(record) })
}

func (h home) fillClones(ctx context.Context, name string, s config.Spec) error {
	return h.eachClone(ctx, name, s, (*clone.Clone).Fill)
}

// syncClones brings in the user's newer work where it can. Where it cannot, the VM is used as it is.
func (h home) syncClones(ctx context.Context, name string, s config.Spec) {
	err := h.eachClone(ctx, name, s, func(c *clone.Clone) error {
		changed, err := c.Sync(false)
		if changed && err == nil {
			report.Say("brought your newer work into the clone of " + report.Escape(c.Share().Host))
		}
		return err
	})
	if err != nil && ctx.Err() == nil {
		report.Say(fmt.Sprintf("warning: your newer work is not in %s: %v", name, err))
	}
}

// watchClones makes checkpoints until the function that it returns is called.
func (h home) watchClones(vm store.VM, s config.Spec) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	for _, share := range s.Clones() {
		if worker, err := h.worker(); err == nil { // Then the last checkpoint says why not.
			watching.Go(func() { clone.Host{Home: h.Home, Worker: worker}.Watch(ctx, vm, share) })
		}
	}
	return func() {
		cancel()
		watching.Wait()
	}
}

// attendClones makes a command's first checkpoint and those while it runs. What it returns makes the last, with full by looking at every file.
func (h home) attendClones(ctx context.Context, vm store.VM, s config.Spec) (finish func(ctx context.Context, full bool) error, _ error) {
	err := h.eachClone(ctx, vm.Name, s, func(c *clone.Clone) error {
		if err := c.Fill(); err != nil {
			return err
		}
		if err := c.BeginRun(); err != nil && ctx.Err() == nil {
			report.Say(fmt.Sprintf("warning: no checkpoint of %s could be made before this command: %v", vm.Name, err))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	stop := h.watchClones(vm, s)
	return func(ctx context.Context, full bool) error {
		stop()
		return h.eachClone(ctx, vm.Name, s, func(c *clone.Clone) error {
			var err error
			if state := client.Status(vm).State; state == control.Running || state == control.Paused {
				err = c.EndRun(full)
			}
			if publishErr := c.Publish(); publishErr != nil && ctx.Err() == nil {
				report.Say("warning: " + publishErr.Error())
			}
			return err
		})
	}, nil
}

// saveTimeout bounds the last checkpoint of a VM that is to stop.
const saveTimeout = 3 * time.Minute

// saveClones makes a checkpoint of each clone of a VM that runs.
func (h home) saveClones(ctx context.Context, vm store.VM) error {
	record, err := vm.InForce()
	if err != nil || len(record.Settings.Clones()) == 0 {
		return nil // A VM whose record cannot be read can still be stopped.
	}
	if state := client.Probe(vm).State; state != control.Running {
		return fmt.Errorf("%s is %s", vm.Name, state)
	}
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	ctx, stopWatching := untilPaused(ctx, vm)
	defer stopWatching()
	return h.eachClone(ctx, vm.Name, record.Settings, func(c *clone.Clone) error { return c.Checkpoint(false) })
}

// hasUnsaved reports whether the disk of a VM may hold work that no checkpoint has.
func (h home) hasUnsaved(name string, s config.Spec) bool {
	for _, share := range s.Clones() {
		if status, err := clone.StatusOf(h.Clone(name, share.Key())); err == nil && status.Unsaved {
			return true
		}
	}
	return false
}

// withGuest runs work while a VM runs. One that is stopped is booted for it, without its own command.
func (h home) withGuest(ctx context.Context, vm store.VM, work func() error) error {
	if client.Status(vm).State == control.Running {
		return work()
	}
	turn, record, err := takeTurn(vm)
	if err != nil {
		return err
	}
	seat, err := vm.TakeSeat(!vm.Supervised())
	if err == nil {
		defer leave(h, vm, seat)
		err = bootVM(ctx, h, vm, record, false)
	}
	_ = turn.Close()
	if err != nil {
		return fmt.Errorf("cannot start %s to reach its clone: %w", vm.Name, err)
	}
	return work()
}

// collectClones brings the checkpoints up to what the VM's disk holds, if it has a VM.
func (h home) collectClones(ctx context.Context, name string) error {
	vm, err := h.VM(name)
	if errors.Is(err, store.ErrNoVM) {
		return nil
	}
	record, err := vm.InForce()
	if err != nil || !h.hasUnsaved(name, record.Settings) {
		return err
	}
	return h.withGuest(ctx, vm, func() error {
		return h.eachClone(ctx, name, record.Settings, func(c *clone.Clone) error { return c.Checkpoint(false) })
	})
}

// nestedRepositories lists those that a VM has made inside its clones, by their paths in the guest.
func (h home) nestedRepositories(ctx context.Context, name string, s config.Spec) (found []string, _ error) {
	err := h.eachClone(ctx, name, s, func(c *clone.Clone) error {
		for _, inner := range c.Nested() {
			found = append(found, filepath.Join(c.Share().Guest, inner))
		}
		return nil
	})
	return found, err
}

// beforeRemoval saves the work in a VM's clones. Unless it is forced, it fails if some of that would go with the disk.
func (h home) beforeRemoval(ctx context.Context, vm store.VM, force bool) error {
	record, err := vm.InForce()
	if err != nil || len(record.Settings.Clones()) == 0 || vm.Supervised() && !force {
		return nil // A VM whose record cannot be read can still be removed.
	}
	saving, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	if vm.Supervised() {
		err = h.saveClones(saving, vm)
	} else {
		err = h.collectClones(saving, vm.Name)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var loss string
	if err != nil {
		loss = fmt.Sprintf("what %s has done since its last checkpoint cannot be saved: %v", vm.Name, err)
	} else if nested, err := h.nestedRepositories(ctx, vm.Name, record.Settings); err != nil {
		return err
	} else if len(nested) > 0 {
		loss = fmt.Sprintf("the history of these repositories is only in %s: %s", vm.Name, report.Escape(clone.Some(nested)))
	}
	switch {
	case loss == "":
		return nil
	case force:
		report.Say("warning: " + loss)
		return nil
	case prompt.Possible():
		report.Say(loss)
		if prompt.Yes(ctx, "Remove it all the same?") {
			return nil
		}
		return fmt.Errorf("%s was not removed", vm.Name)
	}
	return fmt.Errorf("%s\nhint: start it and copy that out with `quoll cp`, or give it up with `quoll rm -f %s`", loss, vm.Name)
}

// rescueClones copies out what would otherwise go with the disk of a VM that lasts for one run. cause is why its last checkpoint failed, if it did.
func (h home) rescueClones(ctx context.Context, vm store.VM, s config.Spec, cause error) {
	sources, err := h.nestedRepositories(ctx, vm.Name, s)
	if cause != nil || err != nil {
		sources = nil
		for _, share := range s.Clones() {
			sources = append(sources, share.Guest)
		}
	}
	if len(sources) == 0 {
		return
	} else if state := client.Status(vm).State; state != control.Running {
		report.Say(fmt.Sprintf("warning: %s could not be copied out of the VM, which is %s", report.Escape(clone.Some(sources)), state))
		return
	}
	copier, err := copyLimits{size: config.Size(transfer.DefaultLimits.Bytes), files: transfer.DefaultLimits.Files}.copier(h, s)
	copier.VM = vm
	for _, source := range sources {
		var dir string
		if err == nil {
			dir, err = os.MkdirTemp(h.DataFolder(), store.RescuedPrefix+vm.Name+"-")
		}
		if err == nil {
			err = copier.Out(ctx, source, dir)
		}
		if err != nil {
			report.Say(fmt.Sprintf("warning: %s could not be copied out of the VM: %v", report.Escape(source), err))
			return
		}
		report.Say(fmt.Sprintf("%s cannot come home as commits, so there is a copy in %s\nhint: it is the guest's work, with its git config and hooks", report.Escape(source), dir))
	}
}

// sweepClones finishes any apply that was cut off, and removes the checkpoints of VMs that have gone and left no work waiting.
func (h home) sweepClones() {
	all := h.Clones("")
	if len(all)+len(h.Reviews())+len(h.Decisions()) == 0 {
		return
	}
	worker, err := h.worker()
	if err != nil {
		return
	}
	h.resumeApplies(worker)
	host, ctx := clone.Host{Home: h.Home, Worker: worker}, context.Background()
	for _, place := range all {
		if _, err := h.VM(place.Name); !errors.Is(err, store.ErrNoVM) || place.Locked() {
			continue
		}
		status, err := clone.StatusOf(place)
		if _, reviewErr := h.Review(place.Name); err != nil || status.InReview && reviewErr == nil || !status.InReview && status.Waits() {
			continue
		}
		_ = host.With(ctx, place, func(c *clone.Clone) error { // If that fails, they stay, and `quoll diff` says why.
			if err := c.Publish(); err != nil {
				return err
			}
			return place.Remove()
		})
	}
}

// describeWork says in a few words what has become of the work that a clone holds.
func describeWork(status clone.Status) string {
	if status.Waits() {
		return status.Latest.Work()
	}
	return "kept as " + status.Published.Branch
}

// sayBranch tells where a clone's work is in the user's repository.
func sayBranch(status clone.Status) {
	p := status.Published
	if p.Number != status.Latest.Number {
		return
	}
	var lines []string
	if status.Latest.HasWork() && p.Branch != "" {
		lines = append(lines, "the work is on the branch "+p.Branch)
	}
	if len(p.LeftOut) > 0 {
		lines = append(lines, "that lacks its changes to "+clone.Some(p.LeftOut)+", which rest on your uncommitted ones")
	}
	if len(p.Others) > 0 {
		lines = append(lines, "its other branches, stashes and worktrees are in your repository as "+clone.Some(p.Others))
	}
	for i := range lines {
		lines[i] = report.Escape(lines[i])
	}
	if len(lines) > 0 {
		report.Say(strings.Join(lines, "\n"))
	}
}
