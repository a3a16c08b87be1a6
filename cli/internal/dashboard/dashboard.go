// Package dashboard gathers what `quoll top` shows. It looks often, so it reads only what has changed, and never asks
// a guest anything. A denial's target and a model's counts come from jailed processes, and nothing here is escaped.
package dashboard

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"quoll/cli/internal/ask"
	"quoll/cli/internal/client"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/journalstore"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/work"
	"quoll/internal/audit"
	"quoll/schemas/control"
)

const (
	// Denials are recent for recentPeriod, and at most maxDenials different ones are kept.
	recentPeriod = 15 * time.Minute
	maxDenials   = 20

	// rereadAfter is how long a VM whose journal is silent goes without being asked for its state and its work.
	rereadAfter = 20 * time.Second
)

// A Row is one VM at one moment.
type Row struct {
	Name   string `json:"name"`
	State  string `json:"state"`
	Folder string `json:"folder"`

	// CPUPercent and MemoryBytes are what its processes take on the host. A whole core is 100.
	CPUPercent  float64 `json:"cpu_percent"`
	MemoryBytes int64   `json:"memory_bytes"`

	// Tokens are those that count against TokenBudget, which is zero if there is none.
	Tokens          int64 `json:"tokens"`
	UnknownRequests int64 `json:"unknown_requests"`
	TokenBudget     int64 `json:"token_budget"`

	Waiting   string         `json:"waiting"`
	LastTool  string         `json:"last_tool"`
	Denials   []Denial       `json:"denials"`
	Questions []ask.Question `json:"questions"`

	// HasCommand says that there is an agent or a command to attach to.
	HasCommand bool `json:"-"`
}

// A Denial is the latest refusal of one thing.
type Denial struct {
	Time   time.Time `json:"time"`
	Target string    `json:"target"`
	Reason string    `json:"reason"`
}

// A Board follows all of a user's VMs. One goroutine at a time may use it.
type Board struct {
	manager   vm.Manager
	followers map[string]*follower
}

// New returns a board that has read nothing yet.
func New(m vm.Manager) *Board { return &Board{manager: m, followers: map[string]*follower{}} }

// Rows returns the VMs by name. CPU is measured since the last call.
func (b *Board) Rows() ([]Row, error) {
	vms, err := b.manager.VMs()
	rows := make([]Row, len(vms))
	present := map[string]*follower{}
	var asking sync.WaitGroup
	for i, v := range vms {
		f := b.followers[v.Name]
		if f == nil {
			f = &follower{manager: b.manager, vm: v, journal: b.manager.Journal(v.Name)}
		}
		present[v.Name] = f
		if f.isStale() {
			// A VM that does not answer must hold up no other.
			asking.Go(func() {
				f.reread()
				rows[i] = f.now()
			})
		} else {
			rows[i] = f.now()
		}
	}
	asking.Wait()
	b.followers = present
	return rows, err
}

// A follower keeps what is known of one VM.
type follower struct {
	manager vm.Manager
	vm      store.VM
	journal journalstore.Journal

	row    Row
	vmID   string
	readAt time.Time
	// journalState is that of the file when it was last read, or nil.
	journalState os.FileInfo

	events, ledger journalstore.Cursor
	counts         audit.Counts
	questions      ask.Follower
	processes      processMeter
}

// isStale relies on the journal, in which nearly every change to a VM leaves a line.
func (f *follower) isStale() bool {
	isSettled := f.row.State == control.Running && !f.processes.hasLost || f.row.State == client.Stopped
	if !isSettled || time.Since(f.readAt) > rereadAfter || f.row.State == client.Stopped && f.vm.Supervised() {
		return true
	}
	info, _ := os.Stat(f.journal.Path) // A VM that has never run has none.
	if info == nil || f.journalState == nil {
		return info != nil
	}
	return info.Size() != f.journalState.Size() || !info.ModTime().Equal(f.journalState.ModTime())
}

// reread leaves empty what it cannot read.
func (f *follower) reread() {
	f.journalState, _ = os.Stat(f.journal.Path)
	record, _ := f.vm.Record()
	if record.ID != f.vmID {
		*f = follower{manager: f.manager, vm: f.vm, journal: f.journal, journalState: f.journalState, vmID: record.ID}
		f.questions = ask.Follower{Journal: f.journal, VMID: record.ID}
	}
	f.readAt = time.Now()
	status := client.Status(f.vm)
	f.processes.follow(status.Processes)
	f.row.Name = f.vm.Name
	f.row.State = status.State
	f.row.Folder = folderOf(record)
	f.row.HasCommand = record.Agent != nil || len(record.Args()) > 0 && !record.Ephemeral
	f.row.TokenBudget = record.Settings.TokenBudget.Limit()
	f.row.Waiting = strings.Join(work.Waiting(f.manager, f.vm.Name), "; ")
	f.readLedger()
	f.row.Questions = nil
	if status.State == client.Stopped {
		return
	}
	f.readEvents()
	if record.Settings.Ask {
		f.row.Questions, _ = f.questions.Waiting()
	}
}

func folderOf(record store.Record) string {
	switch {
	case record.Agent != nil:
		return record.Agent.Project
	case len(record.Settings.Shares) > 0:
		return record.Settings.Shares[0].Host
	}
	return ""
}

func (f *follower) readLedger() {
	lines, startsOver, _ := f.journal.ReadLedger(&f.ledger)
	if startsOver {
		f.counts = audit.Counts{}
	}
	for _, line := range lines {
		if line.VMID == f.vmID {
			f.counts = f.counts.Plus(line.Counts)
		}
	}
	f.row.Tokens = f.counts.Spent()
	f.row.UnknownRequests = f.counts.Unknown
}

func (f *follower) readEvents() {
	lines, _ := f.journal.Read(&f.events)
	for _, line := range lines {
		switch {
		case line.VMID != f.vmID:
		case line.Kind == audit.EventTool:
			f.row.LastTool = strings.TrimSpace(line.Tool + " " + cmp.Or(line.Command, line.Path))
		case line.Kind == audit.EventDeny:
			target := strings.TrimSpace(line.Method + " " + line.Target + line.Path)
			denials := slices.DeleteFunc(f.row.Denials, func(d Denial) bool { return d.Target == target })
			denials = append(denials, Denial{Time: line.Time, Target: target, Reason: line.Reason})
			f.row.Denials = denials[max(0, len(denials)-maxDenials):]
		}
	}
}

// now returns a row that shares nothing with the follower.
func (f *follower) now() Row {
	row := f.row
	row.CPUPercent, row.MemoryBytes = f.processes.measure()
	isOld := func(d Denial) bool { return time.Since(d.Time) > recentPeriod }
	row.Denials = slices.DeleteFunc(append([]Denial{}, row.Denials...), isOld)
	hasExpired := func(q ask.Question) bool { return time.Now().After(q.Expires) }
	row.Questions = slices.DeleteFunc(append([]ask.Question{}, row.Questions...), hasExpired)
	return row
}
