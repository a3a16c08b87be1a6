package store

import (
	"errors"
	"os"
	"time"

	"quoll/cli/internal/store/journalstore"
	"quoll/internal/vmdir"
)

// expiryInterval is how often ExpireJournals looks, so that commands do not slow down as journals pile up.
const expiryInterval = 24 * time.Hour

// Journal returns the journal for a VM's name, which may have no file yet.
func (h *Home) Journal(name string) journalstore.Journal { return journalstore.In(h.journals(), name) }

// Journals lists the journals that have a file.
func (h *Home) Journals() ([]journalstore.Journal, error) { return journalstore.List(h.journals()) }

// ExpireJournals removes the journal of each VM that has gone, once its last line is older than maxAge.
// It ignores errors, because the next day's run tries again.
func (h *Home) ExpireJournals(maxAge time.Duration) {
	stamp := h.NotePath("journals-expired")
	if modifiedWithin(stamp, expiryInterval) {
		return
	}
	if err := os.WriteFile(stamp, []byte("\n"), 0o600); err != nil {
		return
	}
	journals, _ := h.Journals()
	for _, journal := range journals {
		_, err := h.VM(journal.VMName())
		if errors.Is(err, ErrNoVM) && !modifiedWithin(journal.Path, maxAge) {
			_ = journal.Remove()
		}
	}
}

func modifiedWithin(path string, period time.Duration) bool {
	info, err := os.Stat(path)
	return err == nil && time.Since(info.ModTime()) <= period
}

// Output returns what the VM's own command has written past the cursor, and moves the cursor.
func (v VM) Output(cursor *journalstore.Cursor) ([]vmdir.OutputLine, error) {
	return journalstore.ReadOutput(v.Dir, cursor)
}

// Log returns the VM's log past the cursor, and moves the cursor.
func (v VM) Log(cursor *journalstore.Cursor) ([]journalstore.LogLine, error) {
	return journalstore.ReadLog(v.Dir, cursor)
}
