// Package ask follows the questions that netd raises about connections with no grant. The guest chooses
// the names in them, and netd may have been taken over, so a question counts only if it spells a grant of one host.
package ask

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/internal/policy/address"
	"quoll/internal/policy/grant"
	"quoll/schemas/plan"
)

// Interval is how often it is worth looking for more.
const Interval = 200 * time.Millisecond

// A Question is whether the connections that need a grant may go on.
type Question struct {
	Target  string    `json:"target"`
	Asked   time.Time `json:"asked"`
	Expires time.Time `json:"expires"`

	sequence uint64
}

// Warning is empty for a public host.
func (q Question) Warning() string {
	host, _, _ := net.SplitHostPort(q.Target)
	if addr, err := netip.ParseAddr(host); host == "host" {
		return "a port of this machine"
	} else if err == nil && !address.Public(addr) {
		return "a private address"
	}
	return ""
}

// A Follower reads one VM's journal.
type Follower struct {
	Journal store.Journal
	VMID    string

	cursor store.Cursor
	open   []Question
}

// Open returns the questions that netd has not closed, oldest first. That is once their connections have been dialled or refused.
func (f *Follower) Open() ([]Question, error) {
	lines, err := f.Journal.Read(&f.cursor)
	for _, line := range lines {
		f.take(line)
	}
	return slices.Clone(f.open), err
}

// Waiting returns the questions that can still be answered, oldest first.
func (f *Follower) Waiting() ([]Question, error) {
	open, err := f.Open()
	return slices.DeleteFunc(open, func(q Question) bool { return time.Now().After(q.Expires) }), err
}

// maxOpen is far more than netd has, and bounds what one that never closes a question leaves with us.
const maxOpen = 64

func (f *Follower) take(line audit.JournalLine) {
	switch {
	case line.VMID != f.VMID:
	case line.Kind == audit.EventStart, line.Kind == audit.EventStop, line.Kind == audit.EventRestart && (line.Target == plan.Netd || line.Target == plan.Credd):
		f.open = nil
	case line.Kind == audit.EventAsk:
		f.open = slices.DeleteFunc(f.open, func(q Question) bool { return q.Target == line.Target })
		if g, err := grant.Parse(line.Target); line.Reason == "" && err == nil && g.Single() && g.String() == line.Target {
			f.open = append(f.open[max(0, len(f.open)+1-maxOpen):], Question{line.Target, line.Time, line.Time.Add(time.Duration(line.Count) * time.Second), line.Sequence})
		}
	}
}

// Announce calls tell with each new question, until ctx ends.
func (f *Follower) Announce(ctx context.Context, tell func(Question)) {
	var last uint64
	for tick := time.Tick(Interval); ; {
		waiting, _ := f.Waiting() // Silence means no.
		for _, q := range waiting {
			if q.sequence > last {
				last = q.sequence
				tell(q)
			}
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}
