// Package journal passes netd's events on to the VM's journal. The guest chooses the targets in them; the supervisor
// bounds their size and rate.
package journal

import (
	"sync"
	"time"

	"quoll/internal/audit"
)

// repeatWindow is the time within which the same denial counts once. A program asks for a name twice, for IPv4 and
// for IPv6.
const repeatWindow = time.Second

// A Writer may be used by several goroutines at once.
type Writer struct {
	// Record returns once the event is in the journal.
	Record func(audit.Event)

	mu         sync.Mutex
	lastDenial audit.Event
	lastDenied time.Time
}

// Deny records a refusal, unless it repeats the last one.
func (w *Writer) Deny(target, reason string) {
	event := audit.Event{Kind: audit.EventDeny, Target: target, Reason: reason}
	if !w.isRepeat(event) {
		w.Record(event)
	}
}

func (w *Writer) isRepeat(event audit.Event) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if event == w.lastDenial && time.Since(w.lastDenied) < repeatWindow {
		return true
	}
	w.lastDenial, w.lastDenied = event, time.Now()
	return false
}
