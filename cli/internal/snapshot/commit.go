package snapshot

import (
	"context"
	"io"

	"quoll/cli/internal/report"
	"quoll/cli/internal/store/imagestore"
	"quoll/cli/internal/transfer"
	"quoll/cli/internal/vm"
)

// Commit makes an image of a VM's files. A guest reads them, since the host never looks inside a disk.
// If the VM is stopped, its disk is booted with nothing else for that.
func Commit(ctx context.Context, m vm.Manager, vmName, imageName string) error {
	maker, err := m.ImageImporter()
	if err != nil {
		return err
	}
	v, record, err := m.Find(vmName)
	if err != nil {
		return err
	}
	reader := transfer.Copier{VM: v}
	if !v.Supervised() {
		guest, err := m.LaunchOnDisk(ctx, v, record)
		if err != nil {
			return err
		}
		defer guest.End()
		defer func() { report.Warn(guest.ShutDown(nil, false)) }()
		reader.VM = guest.VM
	}
	image := imagestore.Image{Name: imageName, Config: record.ImageConfig}
	return maker.Stream(ctx, image, func(ctx context.Context, archive io.Writer) error {
		bar := report.NewProgress()
		defer bar.End()
		return reader.PackRoot(ctx, io.MultiWriter(archive, bar))
	})
}
