package snapshot

import (
	"context"
	"errors"
	"fmt"

	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/hint"
)

// replacedPrefix and a number name the snapshot of a disk that a restore has replaced.
const replacedPrefix = "before-restore-"

// Restore puts the disk back as a snapshot has it, and restarts the VM if it ran.
// With keepPresent, the disk that is replaced becomes a snapshot itself.
func (s Source) Restore(ctx context.Context, name string, keepPresent bool) error {
	snapshot, err := s.vm.Snapshot(name)
	if err != nil {
		return err
	}
	wasRunning := s.vm.Supervised()
	if err := s.manager.Stop(s.vm); err != nil {
		return err
	}
	lock, err := s.vm.LockRun(client.StopTimeout)
	if err != nil {
		return err
	}
	err = s.replaceDisk(ctx, lock, snapshot, keepPresent)
	if err == nil {
		// The disk has changed, so the clones must follow even after a signal.
		err = s.manager.EachClone(context.WithoutCancel(ctx), s.vm.Name, s.record.Settings,
			func(c *clone.Clone) error { return c.RestoreSnapshot(snapshot.Name) })
	}
	lock.Release()
	if err == nil {
		s.manager.NoteChange(s.vm.Name, s.record.ID, "snapshot restore "+snapshot.Name)
	}
	if wasRunning {
		err = errors.Join(err, s.manager.Start(ctx, s.vm, s.record))
	}
	return err
}

// replaceDisk leaves the disk and the snapshots as they were if it fails.
func (s Source) replaceDisk(ctx context.Context, lock *store.RunLock, with store.Snapshot, keepPresent bool) error {
	if !keepPresent || lock.Disk == nil {
		return lock.ReplaceDisk(store.CopyOf(ctx, with.DiskPath))
	}
	kept, err := s.add(ctx, s.vm.NextSnapshotName(replacedPrefix), store.CopyOf(ctx, s.vm.DiskPath()))
	if err != nil {
		return hint.Wrap(fmt.Errorf("cannot keep the present disk as a snapshot: %w", err),
			"make room and try again, or give that disk up with --discard")
	}
	if err := lock.ReplaceDisk(store.CopyOf(ctx, with.DiskPath)); err != nil {
		if lock.HasDisk() {
			err = errors.Join(err, s.vm.RemoveSnapshot(kept))
		}
		return err
	}
	report.Advise("the disk as it was is kept as the snapshot "+kept,
		fmt.Sprintf("`quoll snapshot restore %s %s` brings it back", s.vm.Name, kept))
	return nil
}
