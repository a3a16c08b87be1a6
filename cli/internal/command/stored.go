package command

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/store"
)

// This file finds all that Quoll keeps on the host's disk, for df and prune.

// The kinds of stored item.
const (
	kindVM       = "vm"
	kindCopyOut  = "copy-out"
	kindSnapshot = "snapshot"
	kindVolume   = "volume"
	kindReview   = "review"
	kindClone    = "clone"
	kindRescued  = "rescued"
	kindImage    = "image"
	kindKernel   = "kernel"
	kindTemplate = "template"
	kindJournal  = "journal"
)

// A storedItem is one thing that takes space.
type storedItem struct {
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	Bytes int64  `json:"used_bytes"`
	// InUse keeps prune from it.
	InUse bool `json:"in_use"`
	// Disposable says that it holds nothing that cannot be made or fetched again.
	Disposable bool   `json:"disposable"`
	Note       string `json:"note"`

	remove func() error
}

// stored returns what could be read, and fails too if something could not.
func (h home) stored() ([]storedItem, error) {
	var all []storedItem
	var errs []error
	for _, list := range []func() ([]storedItem, error){h.storedVMs, h.storedVolumes, h.storedWork, h.storedImages, h.storedJournals} {
		items, err := list()
		all, errs = append(all, items...), append(errs, err)
	}
	return all, errors.Join(errs...)
}

func (h home) hasVM(name string) bool {
	_, err := h.VM(name)
	return !errors.Is(err, store.ErrNoVM)
}

// unlessVMExists checks again, since the user may have been long in answering.
func (h home) unlessVMExists(name string, remove func() error) func() error {
	return func() error {
		if h.hasVM(name) {
			return fmt.Errorf("there is a VM named %s now", name)
		}
		return remove()
	}
}

func (h home) storedVMs() (items []storedItem, _ error) {
	vms, err := h.VMs()
	for _, vm := range vms {
		record, _ := vm.Record() // `quoll ls` warns of one that cannot be read.
		snapshots, unreadable := vm.Snapshots()
		err = errors.Join(err, unreadable)
		item := storedItem{Kind: kindVM, Name: vm.Name, Bytes: store.UsedUnder(vm.Folder), InUse: true}
		if uncopied := describeUncopied(record); uncopied != "" {
			item.Kind, item.Note, item.InUse = kindCopyOut, uncopied, vm.InUse() || len(snapshots) > 0
			item.remove = func() error { return h.removeVM(vm, false) }
		}
		var copies []storedItem
		for _, snapshot := range snapshots {
			used := store.UsedUnder(filepath.Dir(snapshot.DiskPath))
			item.Bytes -= used
			copies = append(copies, storedItem{
				Kind: kindSnapshot, Name: vm.Name + "/" + snapshot.Name, Bytes: used, Note: "from " + when(snapshot.Created),
				remove: func() error { return removeSnapshot(vm, snapshot.Name) },
			})
		}
		items = append(append(items, item), copies...)
	}
	return items, err
}

func removeSnapshot(vm store.VM, name string) error {
	turn, err := vm.AwaitTurn()
	if err != nil {
		return err
	}
	defer turn.Close()
	return vm.RemoveSnapshot(name)
}

func usedBy(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return "used by " + clone.Some(names)
}

func (h home) storedVolumes() (items []storedItem, _ error) {
	volumes, err := h.Volumes()
	for _, volume := range volumes {
		users, _ := h.VolumeUsers(volume.Name)
		items = append(items, storedItem{
			Kind: kindVolume, Name: volume.Name, Bytes: store.Used(h.VolumePath(volume.Name)), InUse: len(users) > 0, Note: usedBy(users),
			remove: func() error { return h.RemoveVolume(volume.Name) },
		})
	}
	return items, err
}

// storedWork lists what guests have made for the user. It outlives their VMs.
func (h home) storedWork() (items []storedItem, _ error) {
	for _, folder := range h.ReviewFolders() {
		item := storedItem{
			Kind: kindReview, Name: folder.Name, Bytes: store.UsedUnder(folder.Path), InUse: h.hasVM(folder.Name),
			remove: h.unlessVMExists(folder.Name, folder.Remove),
		}
		switch review, err := h.Review(folder.Name); {
		case err != nil:
			item.Note = "it cannot be read"
		case review.Touched():
			item.Note = fmt.Sprintf("changes wait; see `quoll diff %s`", folder.Name)
		default:
			item.Disposable = true
		}
		items = append(items, item)
	}
	for _, place := range h.Clones("") {
		item := storedItem{
			Kind: kindClone, Name: place.Name, Bytes: store.UsedUnder(place.Path()), InUse: h.hasVM(place.Name),
			remove: h.unlessVMExists(place.Name, func() error { return removeClone(place) }),
		}
		switch status, err := clone.StatusOf(place); {
		case err != nil:
			item.Note = "it cannot be read"
		case status.InReview:
			item.InUse, item.Note = true, "it goes with the review"
		case status.Waits():
			item.Note = fmt.Sprintf("%s for %s; see `quoll diff %s`", status.Latest.Work(), status.Share.Host, place.Name)
		default:
			item.Note = "checkpoints of " + status.Share.Host
		}
		items = append(items, item)
	}
	for _, folder := range h.RescuedFolders() {
		items = append(items, storedItem{Kind: kindRescued, Name: folder.Name, Bytes: store.UsedUnder(folder.Path), Note: "in " + folder.Path, remove: folder.Remove})
	}
	return items, nil
}

func removeClone(place store.Clone) error {
	lock, err := place.Lock(context.Background(), time.Second)
	if err != nil {
		return err
	}
	defer lock.Close()
	return place.Remove()
}

// storedImages takes every image to be in use if it is not known which are.
func (h home) storedImages() (items []storedItem, _ error) {
	users, usersErr := h.UsedByVMs()
	images, imagesErr := h.Images()
	unnamed := maps.Clone(users)
	delete(unnamed, "")
	for _, image := range images {
		delete(unnamed, image.Digest)
		items = append(items, storedItem{
			Kind: kindImage, Name: image.Name, Bytes: store.Used(h.DiskPath(image.Digest)), Note: usedBy(users[image.Digest]),
			InUse: users[image.Digest] != nil || usersErr != nil, Disposable: image.Pulled != "",
			remove: func() error { return h.RemoveImage(image.Name) },
		})
	}
	for _, digest := range slices.Sorted(maps.Keys(unnamed)) {
		name := fmt.Sprintf("%.12s", strings.TrimPrefix(digest, "sha256-"))
		items = append(items, storedItem{Kind: kindImage, Name: name, Bytes: store.Used(h.DiskPath(digest)), InUse: true, Note: usedBy(users[digest])})
	}
	kernel, exists, kernelErr := h.Kernel()
	if exists {
		used := store.Used(h.DiskPath(kernel.Image)) + store.Used(h.DiskPath(kernel.Drivers)) + store.Used(h.DiskPath(kernel.Modules))
		items = append(items, storedItem{Kind: kindKernel, Name: kernel.Release, Bytes: used, InUse: true, Note: "`quoll kernel rm` removes it"})
	}
	for _, folder := range h.TemplateFolders() {
		items = append(items, storedItem{Kind: kindTemplate, Name: folder.Name, Bytes: store.UsedUnder(folder.Path), Disposable: true, remove: folder.Remove})
	}
	return items, errors.Join(usersErr, imagesErr, kernelErr)
}

func (h home) storedJournals() (items []storedItem, _ error) {
	journals, err := h.Journals()
	for _, journal := range journals {
		name := journal.VMName()
		items = append(items, storedItem{Kind: kindJournal, Name: name, Bytes: journal.Used(), InUse: h.hasVM(name), remove: h.unlessVMExists(name, journal.Remove)})
	}
	return items, err
}
