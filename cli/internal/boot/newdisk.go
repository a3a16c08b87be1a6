package boot

import (
	"context"
	"errors"
	"os"
	"sync"

	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/store/sparse"
	"quoll/cli/internal/trace"
)

// startFillingDisk gives a throwaway disk its file system while the start is being planned. It first takes away
// whatever an earlier attempt has left there.
func (a attempt) startFillingDisk(ctx context.Context) (wait func() error, _ error) {
	if !a.FillsDisk {
		return func() error { return nil }, nil
	}
	disk := a.RunLock.Disk
	if err := errors.Join(disk.Truncate(0), disk.Truncate(a.Record.Settings.DiskBytes)); err != nil {
		return nil, err
	}
	wait = sync.OnceValue(func() error {
		defer trace.Mark("disk made")
		if a.template.withRoot {
			return sparse.Copy(ctx, disk, a.template.files.Disk)
		}
		return formatThrowaway(ctx, a.RunLock.OpenDiskPath(a.Record))
	})
	go func() { _ = wait() }() // The start gets the error.
	return wait, nil
}

// makeTemplateDisk makes the disk that a template is to mount.
func makeTemplateDisk(ctx context.Context, disk *os.File, size int64) error {
	if err := disk.Truncate(size); err != nil {
		return err
	}
	return formatThrowaway(ctx, disk.Name())
}

func formatThrowaway(ctx context.Context, path string) error {
	const mayBeKept = false
	return hosttool.FormatDisk(ctx, path, mayBeKept)
}
