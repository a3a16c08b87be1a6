package vmlog

import (
	"errors"
	"slices"
	"time"

	"quoll/cli/internal/store"
	"quoll/cli/internal/store/journalstore"
	"quoll/cli/internal/vm"
	"quoll/internal/audit"
)

// Events reads one journal or all of them. Each Read returns what is new.
type Events struct {
	journals func() ([]journalstore.Journal, error)
	// vmID, if set, keeps to one of the VMs that have had a name.
	vmID    string
	cursors map[journalstore.Journal]*journalstore.Cursor
}

// AllEvents reads every journal, also those of VMs that have been removed.
func AllEvents(m vm.Manager) *Events {
	return &Events{journals: m.Journals, cursors: map[journalstore.Journal]*journalstore.Cursor{}}
}

// EventsOf reads the events of the VM with that name, or if there is none now, those of all that had the name.
func EventsOf(m vm.Manager, name string) (*Events, error) {
	_, record, err := m.Find(name)
	own := m.Journal(name)
	hasGone := errors.Is(err, store.ErrNoVM) && own.Last().Sequence > 0
	if err != nil && !hasGone {
		return nil, err
	}
	events := AllEvents(m)
	events.vmID = record.ID
	events.journals = func() ([]journalstore.Journal, error) { return []journalstore.Journal{own}, nil }
	return events, nil
}

// Read returns the new events from that time on. Those of several journals are sorted by time.
func (e *Events) Read(since time.Time) ([]audit.JournalLine, error) {
	journals, err := e.journals()
	if err != nil {
		return nil, err
	}
	var lines []audit.JournalLine
	for _, one := range journals {
		if e.cursors[one] == nil {
			e.cursors[one] = &journalstore.Cursor{}
		}
		more, err := one.Read(e.cursors[one])
		if err != nil {
			return nil, err
		}
		lines = append(lines, more...)
	}
	if len(journals) > 1 {
		slices.SortStableFunc(lines, func(a, b audit.JournalLine) int { return a.Time.Compare(b.Time) })
	}
	return slices.DeleteFunc(lines, func(line audit.JournalLine) bool {
		return line.Time.Before(since) || e.vmID != "" && line.VMID != e.vmID
	}), nil
}
