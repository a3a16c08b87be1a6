package machine

import (
	"time"

	"quoll/internal/logs"
	"quoll/schemas/agent"
)

const (
	// driftInterval is how often the guest is told the time when nothing has happened to the host's clock.
	driftInterval = time.Minute

	// The time is known to within half a round trip. A slow one is tried again, and less is asked of it each time.
	bestTrip, worstTrip = 100 * time.Millisecond, time.Second
)

func (m *Machine) keepTime(over <-chan struct{}) {
	for {
		select {
		case <-m.ClockJumps:
		case <-m.resumed:
		case <-time.After(driftInterval):
		case <-over:
			return
		}
		for limit := bestTrip; ; limit = min(2*limit, worstTrip) {
			asked := time.Now().Round(0) // By the wall clock, which counts a sleep.
			if m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_markClock}) != nil {
				return
			}
			if trip := time.Now().Round(0).Sub(asked); trip >= 0 && trip < limit {
				if err := m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_setClock, SetClock: asked.Add(trip / 2).UnixNano()}); err != nil {
					logs.Stderr.Warn("cannot set the guest's clock", logs.Err(err))
				}
				break
			}
			time.Sleep(limit / 4)
		}
	}
}
