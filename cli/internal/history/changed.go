package history

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/filechange"
	"quoll/cli/internal/store/historystore"
	"quoll/cli/internal/vm"
	"quoll/schemas/fsdjob"
)

// journalTimeout bounds how long the end of a command waits for the list of what it has changed.
const journalTimeout = 10 * time.Second

// changedSince lists the files that the guest has changed since a checkpoint, in order. It gives a .git one entry.
func changedSince(ctx context.Context, m vm.Manager, h historystore.History, number int) ([]filechange.File, error) {
	record, err := h.Record()
	if err != nil || h.Usage(number).Changed.IsZero() {
		return nil, err
	}
	request := fsdjob.Undo{To: uint32(number), OnlyLists: true}
	listings, err := askJob(ctx, m, h, record.Owner, request, fsdjob.ChangedFilesCodec.Receive)
	var files []filechange.File
	add := func(paths []string, change string) {
		for _, path := range paths {
			file := filechange.File{Share: record.Share.Host, Path: path, Change: change}
			if top, _, isInGit := strings.Cut("/"+path, "/.git/"); isInGit {
				file.Path = strings.TrimPrefix(top+"/.git", "/")
				file.Change = filechange.Modified
			}
			if !strings.HasSuffix("/"+path, "/.git/index") {
				files = append(files, file)
			}
		}
	}
	for _, listing := range listings {
		add(listing.Added, filechange.Added)
		add(listing.Modified, filechange.Modified)
		add(listing.Deleted, filechange.Deleted)
	}
	slices.SortFunc(files, func(a, b filechange.File) int { return strings.Compare(a.Path, b.Path) })
	return slices.Compact(files), err
}

// lastNumber returns that of the newest checkpoint, or zero.
func lastNumber(h historystore.History) int {
	record, _ := h.Record() // Then there is no checkpoint.
	if len(record.Checkpoints) == 0 {
		return 0
	}
	return record.Checkpoints[len(record.Checkpoints)-1].Number
}

// journalChanges notes the files that have changed since a command's checkpoint.
func journalChanges(m vm.Manager, h historystore.History, number int) {
	ctx, cancel := context.WithTimeout(context.Background(), journalTimeout)
	defer cancel()
	record, err := h.Record()
	if err != nil {
		return // The share has gone, and its history with it.
	}
	files, err := changedSince(ctx, m, h, number)
	when := fmt.Sprint("since checkpoint ", number)
	m.NoteAll(h.Name, record.VMID, filechange.Events(record.Share.Host, files, when, err))
}

// ChangedByLastCommand lists the files that a VM's last command has changed in its live shares.
func ChangedByLastCommand(ctx context.Context, m vm.Manager, name string, s config.Spec) ([]filechange.File, error) {
	var all []filechange.File
	for _, share := range s.LiveShares() {
		if s.UndoLimit() == 0 {
			return nil, fmt.Errorf("with --undo-size 0, no record is kept of the changes in %s", share.Host)
		}
		h := m.History(name, share.Key())
		files, err := changedSince(ctx, m, h, lastNumber(h))
		all = append(all, files...)
		if err != nil {
			return all, err
		}
	}
	return all, nil
}
