// Package storage lists all that Quoll keeps on the host's disk, and removes what no VM uses.
// Where it cannot tell whether something is in use, it takes it to be.
package storage

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/sparse"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/work"
)

// The kinds of Item.
const (
	KindVM       = "vm"
	KindCopyOut  = "copy-out"
	KindSnapshot = "snapshot"
	KindVolume   = "volume"
	KindReview   = "review"
	KindClone    = "clone"
	KindHistory  = "history"
	KindRescued  = "rescued"
	KindImage    = "image"
	KindKernel   = "kernel"
	KindTemplate = "template"
	KindJournal  = "journal"
)

// PrunableKinds are the kinds of which Prune can remove an item.
var PrunableKinds = []string{
	KindCopyOut, KindSnapshot, KindVolume, KindReview, KindClone, KindHistory, KindRescued, KindImage, KindTemplate,
	KindJournal,
}

// An Item is one thing that takes space.
type Item struct {
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	Bytes int64  `json:"used_bytes"`
	// InUse items are never pruned.
	InUse bool `json:"in_use"`
	// Disposable says that it holds nothing that cannot be made or fetched again.
	Disposable bool   `json:"disposable"`
	Note       string `json:"note"`

	remove func() error
}

// List returns what could be read. Its error says what could not.
func List(m vm.Manager) ([]Item, error) {
	vms, vmsErr := listVMs(m)
	volumes, volumesErr := listVolumes(m)
	disks, disksErr := listImages(m)
	kernel, kernelErr := listKernel(m)
	journals, journalsErr := listJournals(m)
	all := slices.Concat(
		vms, volumes, listReviews(m), listClones(m), listHistories(m), listRescued(m), disks, kernel,
		listTemplates(m), journals,
	)
	return all, errors.Join(vmsErr, volumesErr, disksErr, kernelErr, journalsErr)
}

// Unused keeps the items of those kinds that are not in use. With no kind, it keeps those that are disposable too.
func Unused(items []Item, kinds []string) []Item {
	return slices.DeleteFunc(items, func(item Item) bool {
		if len(kinds) == 0 {
			return item.InUse || !item.Disposable
		}
		return item.InUse || !slices.Contains(kinds, item.Kind)
	})
}

// Prune removes every one of the items that it can. They must have come from Unused.
func Prune(m vm.Manager, items []Item) (removed []Item, _ error) {
	var errs []error
	for _, item := range items {
		if err := item.remove(); err != nil {
			errs = append(errs, fmt.Errorf("cannot remove the %s %s: %w", item.Kind, item.Name, err))
			continue
		}
		removed = append(removed, item)
	}
	work.Sweep(m)
	return removed, errors.Join(errs...)
}

// unlessVMExists checks again, since the user may have been long in answering.
func unlessVMExists(m vm.Manager, name string, remove func() error) func() error {
	return func() error {
		if m.Exists(name) {
			return fmt.Errorf("there is a VM named %s now", name)
		}
		return remove()
	}
}

func usedBy(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return "used by " + report.Names(names)
}

func listVMs(m vm.Manager) ([]Item, error) {
	vms, err := m.VMs()
	errs := []error{err}
	var items []Item
	for _, v := range vms {
		record, _ := v.Record() // `quoll ls` warns of one that cannot be read.
		snapshots, err := listSnapshots(v)
		errs = append(errs, err)

		item := Item{Kind: KindVM, Name: v.Name, Bytes: sparse.UsedUnder(v.Dir), InUse: true}
		for _, snapshot := range snapshots {
			item.Bytes -= snapshot.Bytes
		}
		if uncopied := vm.DescribeUncopied(record); uncopied != "" {
			item.Kind = KindCopyOut
			item.Note = uncopied
			item.InUse = v.InUse() || len(snapshots) > 0
			item.remove = func() error { return work.RemoveVM(m, v, false) }
		}
		items = append(items, item)
		items = append(items, snapshots...)
	}
	return items, errors.Join(errs...)
}

func listSnapshots(v store.VM) ([]Item, error) {
	snapshots, err := v.Snapshots()
	var items []Item
	for _, snapshot := range snapshots {
		items = append(items, Item{
			Kind:   KindSnapshot,
			Name:   v.Name + "/" + snapshot.Name,
			Bytes:  sparse.UsedUnder(filepath.Dir(snapshot.DiskPath)),
			Note:   "from " + report.Time(snapshot.Created),
			remove: func() error { return removeSnapshot(v, snapshot.Name) },
		})
	}
	return items, err
}

func removeSnapshot(v store.VM, name string) error {
	lock, err := v.LockUpdate()
	if err != nil {
		return err
	}
	defer lock.Close()
	return v.RemoveSnapshot(name)
}

func listVolumes(m vm.Manager) ([]Item, error) {
	volumes, err := m.Volumes()
	var items []Item
	for _, volume := range volumes {
		users, _ := m.VolumeUsers(volume.Name)
		items = append(items, Item{
			Kind:   KindVolume,
			Name:   volume.Name,
			Bytes:  sparse.Used(m.VolumePath(volume.Name)),
			InUse:  len(users) > 0,
			Note:   usedBy(users),
			remove: func() error { return m.RemoveVolume(volume.Name) },
		})
	}
	return items, err
}

func listJournals(m vm.Manager) ([]Item, error) {
	journals, err := m.Journals()
	var items []Item
	for _, one := range journals {
		name := one.VMName()
		items = append(items, Item{
			Kind:   KindJournal,
			Name:   name,
			Bytes:  one.Used(),
			InUse:  m.Exists(name),
			remove: unlessVMExists(m, name, one.Remove),
		})
	}
	return items, err
}
