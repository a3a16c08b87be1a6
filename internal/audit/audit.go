// Package audit defines the events that a VM's processes report, and the journal lines that hold them.
// An event's texts may come from a guest, and must be escaped before they are shown.
package audit

import (
	"time"

	"quoll/internal/ipc/link"
	"quoll/schemas/control"
)

// EventCodec converts between Event and control.capnp's struct. Event is not generated, because it needs JSON tags.
var EventCodec = link.NewCodec[Event](control.EventFields_TypeID, control.NewRootEventFields)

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
	// Repeats, if set, is how many events the line stands for, all since the last line for the same event.
	Repeats uint64 `json:"repeats,omitempty"`
}

// Event is what a process adds to a journal line.
type Event struct {
	Kind    string `json:"event"`
	Target  string `json:"target,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Command string `json:"command,omitempty"`
	Secret  string `json:"secret,omitempty"`
	Method  string `json:"method,omitempty"`
	Path    string `json:"path,omitempty"`
	Status  uint16 `json:"status,omitempty"`
	Count   uint32 `json:"count,omitempty"`
	Failed  bool   `json:"failed,omitempty"`
	Model   string `json:"model,omitempty"`
	Tool    string `json:"tool,omitempty"`
	Tokens  uint64 `json:"tokens,omitempty"`
}

// The kinds of event.
const (
	EventStart     = "start"
	EventStop      = "stop"
	EventRestart   = "restart"
	EventViolation = "violation"
	EventDropped   = "dropped"
	EventExec      = "exec"
	EventConnect   = "connect"
	EventDeny      = "deny"
	EventHold      = "hold"
	EventSecret    = "secret"
	EventMask      = "mask"
	EventDiscard   = "discard"
	EventChange    = "change"
	EventCopy      = "cp"
	EventApply     = "apply"
	EventAsk       = "ask"
	EventApproval  = "approval"
	EventPause     = "pause"
	EventResume    = "resume"
	EventModel     = "model"
	EventTool      = "tool"
	EventFile      = "file"
	EventRejected  = "rejected"
	EventRenew     = "renew"
)

// ReasonNoGrant is the reason for a denial that --allow with the event's target would lift.
const ReasonNoGrant = "no grant"

// ReasonCutOff is the reason of a mask event whose reply could not be masked.
const ReasonCutOff = "the reply was compressed and had begun, so it was cut off there"
