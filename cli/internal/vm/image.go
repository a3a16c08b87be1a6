package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/images"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/imagestore"
	"quoll/cli/internal/workdir"
	"quoll/internal/hint"
	"quoll/internal/install"
)

// ImageImporter returns what adds images to the store.
func (m Manager) ImageImporter() (images.Importer, error) {
	worker, err := m.Worker()
	return images.Importer{Home: m.Home, Worker: worker}, err
}

// Pull fetches the image that the settings name, and trusts their CAs for that.
// It reports false if the stored one was up to date.
func (m Manager) Pull(ctx context.Context, s config.Spec, plainHTTP bool) (fetched bool, _ error) {
	maker, err := m.ImageImporter()
	if err != nil {
		return false, err
	}
	// The registry library looks there for Docker's credential helpers.
	if err := os.Setenv("PATH", strings.Join(workdir.Projects(s).Path(), ":")); err != nil {
		return false, err
	}
	return maker.Pull(ctx, s.Image, images.Trust{CAs: s.CAs, PlainHTTP: plainHTTP})
}

// imageFor returns the image of a new VM. Its disk stays until disks is closed.
func (m Manager) imageFor(
	ctx context.Context, disks *imagestore.Batch, record store.Record, installation install.Installation,
) (imagestore.Image, error) {
	if record.Settings.Image == config.BaseImage {
		if record.Ephemeral {
			return imagestore.Image{}, nil
		}
		disk, err := storeBaseImage(disks, installation)
		return imagestore.Image{Disk: disk}, err
	}
	if err := m.pullIfAbsent(ctx, record.Settings); err != nil {
		return imagestore.Image{}, err
	}
	if err := disks.Hold(); err != nil {
		return imagestore.Image{}, err
	}
	return images.Find(m.Home, record.Settings.Image)
}

// storeBaseImage copies the installation's image, since an upgrade replaces that and a kept VM's disk lies over it.
func storeBaseImage(disks *imagestore.Batch, installation install.Installation) (imagestore.Disk, error) {
	return disks.Add(func(disk *os.File) error {
		base, err := os.Open(installation.BaseImage())
		if err != nil {
			return err
		}
		defer base.Close()
		_, err = io.Copy(disk, base)
		return err
	})
}

func (m Manager) pullIfAbsent(ctx context.Context, s config.Spec) error {
	_, findErr := images.Find(m.Home, s.Image)
	if !errors.Is(findErr, images.ErrNoImage) {
		return findErr
	}
	report.Say("pulling " + s.Image)
	if _, err := m.Pull(ctx, s, false); err != nil {
		return hint.Wrap(fmt.Errorf("%w, and it cannot be pulled: %w", findErr, err),
			"`quoll image ls` lists those that you have, and `quoll image import` adds one")
	}
	return nil
}

// MoveToImage puts a VM's disk over the stored image of a name, which it pulls if need be. It stops the VM for that,
// and the guest does the rest at its next start.
func (m Manager) MoveToImage(ctx context.Context, v store.VM, name string) (store.Record, error) {
	lock, record, err := LockRecord(v)
	if err != nil {
		return record, err
	}
	defer lock.Close()
	if v.HasAgents() {
		return record, hint.New("an agent is at work in "+v.Name+", so its image cannot change", "end that one first")
	}
	next := record
	next.Settings.Image = name
	next.FirstImage = cmp.Or(record.FirstImage, record.Settings.Image)
	if err := m.Limits.Check(next.Settings); err != nil {
		return record, err
	}
	instance, err := m.Instance(next)
	if err != nil {
		return record, err
	}
	disks := m.NewBatch()
	defer disks.Close()
	image, err := m.imageFor(ctx, disks, next, instance.Install)
	if err != nil || name == record.Settings.Image && image.Digest == record.ImageDigest {
		return record, err
	}
	next.ImageDigest, next.ImageConfig = image.Digest, image.Config
	if err := m.Stop(v); err != nil {
		return record, err
	}
	if err := v.Save(next); err != nil {
		return record, err
	}
	m.NoteChange(v.Name, next.ID, "agent: image")
	return next, nil
}
