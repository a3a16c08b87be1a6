package control

import "time"

// JournalVersion is the version of a JournalLine. Fields may be added without changing it.
const JournalVersion = 1

// A JournalLine is one line of a VM's journal, as JSON. The supervisor sets all but the Event.
type JournalLine struct {
	Version  int       `json:"version"`
	Time     time.Time `json:"time"`
	Sequence uint64    `json:"sequence"`
	Host     string    `json:"host"`
	UID      int       `json:"uid"`
	VM       string    `json:"vm"`
	VMID     string    `json:"vm_id"`
	Source   string    `json:"source"`
	Event
}
