package machine

import (
	"time"

	"quoll/internal/logs"
	"quoll/schemas/agent"
)

const (
	// driftInterval is how often the guest is told the time when nothing has happened to the host's clock.
	driftInterval = time.Minute

	// The time is known to within half a round trip. A slow trip is made again, each time with a limit that is twice
	// as long, from firstTripLimit up to lastTripLimit.
	firstTripLimit = 100 * time.Millisecond
	lastTripLimit  = time.Second
)

// keepTime keeps the guest's clock right, until done is closed or the guest stops answering.
func (m *Machine) keepTime(done <-chan struct{}) {
	for {
		select {
		case <-m.ClockJumps:
		case <-m.resumed:
		case <-time.After(driftInterval):
		case <-done:
			return
		}
		markedAt, err := m.markClock()
		if err != nil {
			return
		}
		request := agent.Request{Which: agent.RequestMsg_Which_setClock, SetClock: markedAt.UnixNano()}
		if err := m.guest.Ask(request); err != nil {
			logs.Stderr.Warn("cannot set the guest's clock", logs.Err(err))
		}
	}
}

// markClock has the guest note a moment, and returns the host's time at that moment.
func (m *Machine) markClock() (time.Time, error) {
	for limit := firstTripLimit; ; limit = min(2*limit, lastTripLimit) {
		asked := time.Now().Round(0) // Round(0) selects the wall clock, which counts the time that the host sleeps.
		if err := m.guest.Ask(agent.Request{Which: agent.RequestMsg_Which_markClock}); err != nil {
			return time.Time{}, err
		}
		if trip := time.Now().Round(0).Sub(asked); trip >= 0 && trip < limit {
			return asked.Add(trip / 2), nil
		}
		time.Sleep(limit / 4)
	}
}
