// Package phases notes when each phase of the guest's start has ended, for the host's trace. It distrusts nobody.
package phases

import (
	"sync"
	"time"

	"quoll/schemas/agent"
)

type mark struct {
	phase agent.Phase
	end   time.Time
}

var (
	mu    sync.Mutex
	marks []mark
)

// Mark says that a phase has just ended.
func Mark(phase agent.Phase) {
	mu.Lock()
	defer mu.Unlock()
	marks = append(marks, mark{phase, time.Now()})
}

// Take returns the phases that have ended since it was last called.
func Take() []agent.PhaseEnd {
	mu.Lock()
	defer mu.Unlock()
	var ends []agent.PhaseEnd
	for _, m := range marks {
		ends = append(ends, agent.PhaseEnd{Phase: m.phase, AgeMicros: uint32(time.Since(m.end).Microseconds())})
	}
	marks = nil
	return ends
}
