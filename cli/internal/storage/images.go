package storage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/images"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/sparse"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
)

// This file lists and removes what VMs boot from: images, the kernel and templates.

func listImages(m vm.Manager) ([]Item, error) {
	users, usersErr := m.UsedByVMs()
	stored, imagesErr := m.Images()
	// A VM keeps its image's disk after the name has been removed.
	unnamed := maps.Clone(users)
	delete(unnamed, "")
	var items []Item
	for _, image := range stored {
		delete(unnamed, image.Digest)
		items = append(items, Item{
			Kind:       KindImage,
			Name:       image.Name,
			Bytes:      sparse.Used(m.DiskPath(image.Digest)),
			InUse:      users[image.Digest] != nil || usersErr != nil,
			Disposable: image.Pulled != "",
			Note:       usedBy(users[image.Digest]),
			remove:     func() error { return m.RemoveImage(image.Name) },
		})
	}
	for _, digest := range slices.Sorted(maps.Keys(unnamed)) {
		items = append(items, Item{
			Kind:  KindImage,
			Name:  fmt.Sprintf("%.12s", strings.TrimPrefix(digest, "sha256-")),
			Bytes: sparse.Used(m.DiskPath(digest)),
			InUse: true,
			Note:  usedBy(users[digest]),
		})
	}
	return items, errors.Join(usersErr, imagesErr)
}

func listKernel(m vm.Manager) ([]Item, error) {
	kernel, exists, err := m.Kernel()
	if !exists {
		return nil, err
	}
	item := Item{Kind: KindKernel, Name: kernel.Release, InUse: true, Note: "`quoll kernel rm` removes it"}
	for _, digest := range []string{kernel.Image, kernel.Drivers, kernel.Modules} {
		item.Bytes += sparse.Used(m.DiskPath(digest))
	}
	return []Item{item}, err
}

func listTemplates(m vm.Manager) []Item {
	var items []Item
	for _, folder := range m.TemplateDirs() {
		items = append(items, Item{
			Kind:       KindTemplate,
			Name:       folder.Name,
			Bytes:      sparse.UsedUnder(folder.Path),
			Disposable: true,
			remove:     folder.Remove,
		})
	}
	return items
}

// RemoveImage removes an image's name, even if its record cannot be read. Its disk stays while a VM uses it.
func RemoveImage(m vm.Manager, name string) error {
	if name == config.BaseImage {
		return errors.New("base is built in, and cannot be removed")
	}
	if err := images.CheckName(name); err != nil {
		return err
	}
	image, findErr := images.Find(m.Home, name)
	if errors.Is(findErr, images.ErrNoImage) {
		return hint.Wrap(findErr, "`quoll image ls` lists them")
	}
	if err := m.RemoveImage(cmp.Or(image.Name, name)); err != nil {
		return err
	}
	users, _ := m.UsedByVMs() // It only explains.
	if names := users[image.Digest]; findErr == nil && names != nil {
		report.Say(fmt.Sprintf("the disk of %s stays for as long as it is used by %s", name, strings.Join(names, ", ")))
	}
	return nil
}

// PruneImages removes the templates, and the pulled images that no VM uses. With all, it removes the other unused
// images too, which cannot be fetched again.
func PruneImages(m vm.Manager, all bool) error {
	users, usersErr := m.UsedByVMs()
	stored, imagesErr := m.Images()
	if err := errors.Join(usersErr, imagesErr); err != nil {
		return fmt.Errorf("nothing was removed, since it is not known what is in use: %w", err)
	}
	for _, image := range stored {
		if users[image.Digest] != nil || image.Pulled == "" && !all {
			continue
		}
		if err := m.RemoveImage(image.Name); err != nil {
			return err
		}
		report.Say("removed " + image.Name)
	}
	m.RemoveTemplates()
	return m.Collect()
}
