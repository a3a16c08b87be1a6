package history

import (
	"context"
	"fmt"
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

// changedSince lists what an undo to a checkpoint would take back. It gives a .git one entry.
func changedSince(ctx context.Context, m vm.Manager, h historystore.History, number int) ([]filechange.File, error) {
	record, err := h.Record()
	if err != nil || h.Usage(number).Changed.IsZero() {
		return nil, err
	}
	steps, err := runJob(ctx, m, h, record.Owner, fsdjob.Undo{To: uint32(number)})
	var files []filechange.File
	isListed := map[string]bool{}
	for _, step := range steps {
		// An undo goes backwards, so what comes after it is what the guest found.
		existed, exists := filechange.IsFile(step.After), filechange.IsFile(step.Before)
		file := filechange.File{Share: record.Share.Host, Path: step.Path, Change: filechange.Kind(existed, exists)}
		if top, _, isInGit := strings.Cut("/"+step.Path, "/.git/"); isInGit {
			file.Path = strings.TrimPrefix(top+"/.git", "/")
			file.Change = filechange.Modified
		}
		if (existed || exists) && !isListed[file.Path] && !strings.HasSuffix("/"+step.Path, "/.git/index") {
			isListed[file.Path] = true
			files = append(files, file)
		}
	}
	return files, err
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
