package storage

import (
	"context"
	"fmt"
	"time"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/sparse"
	"quoll/cli/internal/vm"
)

// This file lists what guests have made for the user. It outlives their VMs.

func listReviews(m vm.Manager) []Item {
	var items []Item
	for _, folder := range m.ReviewDirs() {
		item := Item{
			Kind:   KindReview,
			Name:   folder.Name,
			Bytes:  sparse.UsedUnder(folder.Path),
			InUse:  m.Exists(folder.Name),
			remove: unlessVMExists(m, folder.Name, folder.Remove),
		}
		stored, err := m.Review(folder.Name)
		switch {
		case err == nil && stored.IsUnused():
			continue
		case err != nil:
			item.Note = "it cannot be read"
		case stored.Touched():
			item.Note = fmt.Sprintf("changes wait; see `quoll diff %s`", folder.Name)
		default:
			item.Disposable = true
		}
		items = append(items, item)
	}
	return items
}

func listClones(m vm.Manager) []Item {
	var items []Item
	for _, place := range m.Clones("") {
		item := Item{
			Kind:   KindClone,
			Name:   place.Name,
			Bytes:  sparse.UsedUnder(place.Path()),
			InUse:  m.Exists(place.Name),
			remove: unlessVMExists(m, place.Name, func() error { return removeClone(place) }),
		}
		status, err := clone.StatusOf(place)
		switch {
		case err != nil:
			item.Note = "it cannot be read"
		case status.InReview:
			item.InUse = true
			item.Note = "it goes with the review"
		case status.HasWaitingWork():
			item.Note = fmt.Sprintf("%s for %s; see `quoll diff %s`",
				status.Latest.Work(), status.Share.Host, place.Name)
		default:
			item.Note = "checkpoints of " + status.Share.Host
		}
		items = append(items, item)
	}
	return items
}

func removeClone(place store.Clone) error {
	lock, err := place.Lock(context.Background(), time.Second)
	if err != nil {
		return err
	}
	defer lock.Close()
	return place.Remove()
}

func listHistories(m vm.Manager) []Item {
	var items []Item
	for _, h := range m.Histories("") {
		item := Item{
			Kind:   KindHistory,
			Name:   h.Name,
			Bytes:  sparse.UsedUnder(h.Path()),
			InUse:  m.Exists(h.Name),
			Note:   "it cannot be read",
			remove: func() error { return h.Remove(func() bool { return m.Exists(h.Name) }) },
		}
		if record, err := h.Record(); err == nil {
			item.Note = "what `quoll undo` can bring back in " + record.Share.Host
		}
		items = append(items, item)
	}
	return items
}

func listRescued(m vm.Manager) []Item {
	var items []Item
	for _, folder := range m.RescuedDirs() {
		items = append(items, Item{
			Kind:   KindRescued,
			Name:   folder.Name,
			Bytes:  sparse.UsedUnder(folder.Path),
			Note:   "in " + folder.Path,
			remove: folder.Remove,
		})
	}
	return items
}
