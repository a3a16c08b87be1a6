package command

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/transfer"
)

// preservedFolder is where a guest puts what it could not copy out, and would lose at its shutdown.
const preservedFolder = "/var/tmp/quoll-copy-out"

// copiesOut are what `run` takes from its VM when the command has ended.
type copiesOut struct {
	copyLimits
	typed []string
	transfer.Copier
	// left are those that have not been made.
	left []copyOut
}

type copyOut struct{ guest, host string }

// prepare finds what it can before the VM boots.
func (c *copiesOut) prepare(home home, s config.Spec) (err error) {
	if c.Copier, err = c.copier(home, s); err != nil {
		return err
	}
	for _, text := range c.typed {
		guest, host, _ := strings.Cut(text, ":")
		if !strings.HasPrefix(guest, "/") || host == "" {
			return fmt.Errorf("--copy-out: write GUEST:HOST, where GUEST starts with /, not %q", text)
		} else if err := c.CheckDestination(host); err != nil {
			return fmt.Errorf("--copy-out: %w", err)
		}
		c.left = append(c.left, copyOut{guest, host})
	}
	return nil
}

func (c *copiesOut) sources() (paths []string) {
	for _, one := range c.left {
		paths = append(paths, one.guest)
	}
	return paths
}

// take makes every copy that it can.
func (c *copiesOut) take(ctx context.Context, home home, id string) (err error) {
	var failed []copyOut
	for _, one := range c.left {
		copyErr := home.copied(c.VM.Name, id, c.VM.Name+":"+one.guest, one.host, c.Out(ctx, one.guest, one.host))
		if copyErr != nil {
			failed, err = append(failed, one), errors.Join(err, copyErr)
		}
	}
	c.left = failed
	return err
}

// preserve has the guest put what is left on its disk. A command that has failed is not expected to have made
// every file. After one that worked, a missing file is more likely a wrong path, so it still counts.
func (c *copiesOut) preserve(ctx context.Context, commandFailed bool) {
	var left []copyOut
	for i, one := range c.left {
		place, err := c.Preserve(ctx, one.guest, fmt.Sprint(preservedFolder, "/", i+1))
		if absent := errors.Is(err, fs.ErrNotExist); absent && commandFailed {
			continue
		} else if err != nil && !absent {
			report.Say(fmt.Sprintf("warning: %s is lost unless it is on the VM's disk: %v", one.guest, err))
		}
		left = append(left, copyOut{place, one.host})
	}
	c.left = left
}

// keepForCopying makes a stopped, kept VM of one whose files have not all been copied out.
func (e *ephemeral) keepForCopying(home home, signals <-chan os.Signal, out *copiesOut, commandFailed bool) error {
	vm := e.Claim.VM
	if vm.Supervised() {
		_ = interruptible(signals, func(ctx context.Context) error { // After a signal, what is on the disk is still kept.
			defer announcePauses(vm)()
			out.preserve(ctx, commandFailed)
			return nil
		})
	}
	if _, err := home.VM(vm.Name); errors.Is(err, store.ErrNoVM) || len(out.left) == 0 {
		return nil
	}
	record := e.Record
	record.CopyOut, record.Settings = out.sources(), onlyForCopying(record.Settings)
	disks := home.Disks()
	defer disks.Close()
	if record.ImageDigest == "" {
		// An upgrade replaces the installation's image. With no room for a copy, the VM works until then.
		base, _ := disks.Add(func(disk *os.File) error { return copyFile(disk, e.Install.BaseImage()) })
		record.ImageDigest = base.Digest
	}
	if err := vm.Keep(record); err != nil {
		return fmt.Errorf("cannot keep the files that were not copied: %w", err)
	}
	warn(e.shutDown(signals, true))
	text := fmt.Sprintf("the VM %s is kept, with what was not copied\nhint: run `quoll start %[1]s`", vm.Name)
	for _, one := range out.left {
		text += fmt.Sprintf(", `quoll cp %s:%s %s`", vm.Name, one.guest, one.host)
	}
	report.Say(text + fmt.Sprintf(" and `quoll rm -f %s`", vm.Name))
	return nil
}

// onlyForCopying leaves a VM its files. It must not run its command again, and needs no key or network.
func onlyForCopying(s config.Spec) config.Spec {
	s.Command, s.Entrypoint, s.TimeoutSeconds = nil, nil, 0
	s.Allow, s.Resolve, s.Publish, s.Ask = nil, nil, nil, false
	s.Secrets, s.SecretHeaders, s.HTTP, s.Git = nil, nil, nil, nil
	s.FillLists()
	return s
}

// noteCopiedOut records that one of the paths for which a VM was kept has been copied.
func noteCopiedOut(vm store.VM, source string) error {
	turn, record, err := takeTurn(vm)
	if err != nil {
		return err
	}
	defer turn.Close()
	record.CopyOut = slices.DeleteFunc(record.CopyOut, func(path string) bool { return path == source })
	return vm.Save(record)
}
