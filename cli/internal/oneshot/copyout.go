package oneshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/report"
	"quoll/cli/internal/transfer"
	"quoll/cli/internal/vm"
)

// preservedDir is where a guest puts what could not be copied out, and would be lost at its shutdown.
const preservedDir = "/var/tmp/quoll-copy-out"

// A copyPlan has what a run is to take from its VM when the command has ended.
type copyPlan struct {
	manager vm.Manager
	copier  transfer.Copier
	// pending are the copies that have not been made.
	pending []copyOut
}

type copyOut struct{ guest, host string }

// planCopies finds the mistakes that it can before the VM boots.
func planCopies(m vm.Manager, copier transfer.Copier, typed []string) (*copyPlan, error) {
	copies := &copyPlan{manager: m, copier: copier}
	for _, text := range typed {
		guest, host, _ := strings.Cut(text, ":")
		if !strings.HasPrefix(guest, "/") || host == "" {
			return nil, fmt.Errorf("--copy-out: write GUEST:HOST, where GUEST starts with /, not %q", text)
		}
		if err := copier.CheckDestination(host); err != nil {
			return nil, fmt.Errorf("--copy-out: %w", err)
		}
		copies.pending = append(copies.pending, copyOut{guest: guest, host: host})
	}
	return copies, nil
}

func (p *copyPlan) sources() []string {
	var sources []string
	for _, one := range p.pending {
		sources = append(sources, one.guest)
	}
	return sources
}

// copyAll makes every copy that it can. Those that fail stay pending.
func (p *copyPlan) copyAll(ctx context.Context, vmID string) error {
	name := p.copier.VM.Name
	var failed []copyOut
	var errs []error
	for _, one := range p.pending {
		err := p.copier.Out(ctx, one.guest, one.host)
		err = p.manager.NoteCopy(name, vmID, name+":"+one.guest, one.host, err)
		if err != nil {
			failed = append(failed, one)
			errs = append(errs, err)
		}
	}
	p.pending = failed
	return errors.Join(errs...)
}

// preserve has the guest put what is pending on its disk. A command that has failed is not expected to have made
// every file. After one that worked, a missing file is more likely a wrong path, so it stays pending.
func (p *copyPlan) preserve(ctx context.Context, commandFailed bool) {
	var pending []copyOut
	for i, one := range p.pending {
		path, err := p.copier.Preserve(ctx, one.guest, fmt.Sprintf("%s/%d", preservedDir, i+1))
		isMissing := errors.Is(err, fs.ErrNotExist)
		if isMissing && commandFailed {
			continue
		}
		if err != nil && !isMissing {
			report.Say(fmt.Sprintf("warning: %s is lost unless it is on the VM's disk: %v", one.guest, err))
		}
		pending = append(pending, copyOut{guest: path, host: one.host})
	}
	p.pending = pending
}

// keepVM makes a stopped, kept VM of one whose files have not all been copied out.
func (p *copyPlan) keepVM(guest *vm.Ephemeral, signals <-chan os.Signal, commandFailed bool) error {
	name := guest.VM.Name
	if guest.VM.Supervised() {
		// After a signal, what is on the disk is still kept.
		_ = exit.Interruptible(signals, func(ctx context.Context) error {
			stopAnnouncing := vm.AnnouncePauses(guest.VM)
			defer stopAnnouncing()
			p.preserve(ctx, commandFailed)
			return nil
		})
	}
	if !p.manager.Exists(name) || len(p.pending) == 0 {
		return nil
	}
	record := guest.Record
	record.CopyOut = p.sources()
	record.Settings = onlyForCopying(record.Settings)
	if err := guest.Keep(record); err != nil {
		return fmt.Errorf("cannot keep the files that were not copied: %w", err)
	}
	report.Warn(guest.ShutDown(signals, true))

	steps := fmt.Sprintf("run `quoll start %s`", name)
	for _, one := range p.pending {
		steps += fmt.Sprintf(", `quoll cp %s:%s %s`", name, one.guest, one.host)
	}
	steps += fmt.Sprintf(" and `quoll rm -f %s`", name)
	report.Advise(fmt.Sprintf("the VM %s is kept, with what was not copied", name), steps)
	return nil
}

// onlyForCopying leaves a VM its files. It must not run its command again, and needs no key or network.
func onlyForCopying(s config.Spec) config.Spec {
	s.Command = nil
	s.Entrypoint = nil
	s.TimeoutSeconds = 0

	s.Allow = nil
	s.Resolve = nil
	s.Publish = nil
	s.Ask = false

	s.Secrets = nil
	s.SecretHeaders = nil
	s.SecretQuery = nil
	s.AWS = nil
	s.HTTP = nil
	s.Git = nil
	s.FillLists()
	return s
}
