package checkpoint

import (
	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
)

// Status is the part of a clone's record that commands show. Record describes the fields.
type Status struct {
	Share    config.Share
	VMID     string
	InReview bool
	Unsaved  bool

	Checkpoints []Entry
	Latest      Entry
	UndoTo      int
	Published   Published

	Withheld, Hidden []string
}

// ReadStatus reads a clone's status without its lock. It fails with fs.ErrNotExist if there is no such clone.
func ReadStatus(place store.Clone) (Status, error) {
	record, err := loadRecord(place)
	if err != nil {
		return Status{}, err
	}
	return record.Status(), nil
}

// Status returns what the record says now.
func (r *Record) Status() Status {
	return Status{
		Share:       r.Share,
		VMID:        r.VMID,
		InReview:    r.InReview,
		Unsaved:     r.Unsaved,
		Checkpoints: r.Checkpoints,
		Latest:      *r.Last(),
		UndoTo:      r.UndoTo,
		Published:   r.Published,
		Withheld:    r.Withheld,
		Hidden:      r.Hidden,
	}
}

// HasWaitingWork reports whether there is work that the user has neither applied nor kept as a branch.
func (s Status) HasWaitingWork() bool {
	isKept := s.Published.Kept && s.Published.Number == s.Latest.Number
	return s.Latest.HasWork() && !isKept
}
