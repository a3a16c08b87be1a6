// Package ask follows the questions that netd raises about connections with no grant. The guest chooses
// the names in them, and netd may have been taken over, so a question counts only if it spells a grant of one host.
package ask

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"quoll/cli/internal/store/journalstore"
	"quoll/internal/audit"
	"quoll/internal/policy/address"
	"quoll/internal/policy/grant"
	"quoll/schemas/plan"
)

// Interval is how often it is worth reading the journal for new questions.
const Interval = 200 * time.Millisecond

// Question asks whether to grant Target, for the connections that wait for it.
type Question struct {
	Target  string    `json:"target"`
	Asked   time.Time `json:"asked"`
	Expires time.Time `json:"expires"`

	// sequence is that of the question's line in the journal.
	sequence uint64
}

// Warning says what makes the target risky to grant. It is empty for a public host.
func (q Question) Warning() string {
	host, _, _ := net.SplitHostPort(q.Target) // It is a grant that has a port.
	if host == "host" {
		return "a port of this machine"
	}
	if addr, err := netip.ParseAddr(host); err == nil && !address.Public(addr) {
		return "a private address"
	}
	return ""
}

// Follower keeps track of one VM's questions by reading its journal.
type Follower struct {
	Journal journalstore.Journal
	VMID    string

	cursor journalstore.Cursor
	open   []Question
}

// Open returns the questions that netd has not closed, oldest first.
// netd closes a question once its connections have been dialled or refused.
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

// maxOpen bounds the questions of a netd that never closes any. A sound one has far fewer.
const maxOpen = 64

func (f *Follower) take(line audit.JournalLine) {
	if line.VMID != f.VMID {
		return
	}
	switch line.Kind {
	case audit.EventStart, audit.EventStop:
		f.open = nil
	case audit.EventRestart:
		if line.Target == plan.Netd || line.Target == plan.Credd {
			f.open = nil
		}
	case audit.EventAsk:
		f.takeQuestion(line)
	}
}

// takeQuestion takes a line that opens a question, or that closes one if it has a reason.
func (f *Follower) takeQuestion(line audit.JournalLine) {
	f.open = slices.DeleteFunc(f.open, func(q Question) bool { return q.Target == line.Target })
	if line.Reason != "" || !isGrantOfOneHost(line.Target) {
		return
	}
	timeout := time.Duration(line.Count) * time.Second
	f.open = append(f.open, Question{
		Target:   line.Target,
		Asked:    line.Time,
		Expires:  line.Time.Add(timeout),
		sequence: line.Sequence,
	})
	if len(f.open) > maxOpen {
		f.open = f.open[1:]
	}
}

// isGrantOfOneHost accepts only a grant's canonical spelling, so that the user is shown just what would be granted.
func isGrantOfOneHost(target string) bool {
	g, err := grant.Parse(target)
	return err == nil && g.Single() && g.String() == target
}

// Announce calls tell with each new question, until ctx ends.
func (f *Follower) Announce(ctx context.Context, tell func(Question)) {
	var last uint64
	ticker := time.NewTicker(Interval)
	defer ticker.Stop()
	for {
		waiting, _ := f.Waiting() // A question that is missed expires, which means no.
		for _, q := range waiting {
			if q.sequence > last {
				last = q.sequence
				tell(q)
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
