package machine

import (
	"time"

	"quoll/vmmd/internal/hypervisor"
)

// unsupervisedRetry is how often a write is tried again once the supervisor has gone.
const unsupervisedRetry = time.Second

// waitThroughPauses returns when the guest has ended. It resumes one that is paused when the supervisor says so.
func (m *Machine) waitThroughPauses() hypervisor.End {
	for {
		end := m.Hypervisor.Wait()
		resumer, canResume := m.Hypervisor.(hypervisor.Resumer)
		if end != hypervisor.Paused || !canResume {
			return end
		}
		m.awaitRoom()
		if err := resumer.Resume(); err != nil {
			return hypervisor.Vanished
		}
		select {
		case m.resumed <- struct{}{}:
		default:
		}
	}
}

// awaitRoom returns when a paused guest's write is worth another try.
func (m *Machine) awaitRoom() {
	m.paused.Store(true)
	if err := m.Supervisor.AwaitRoom(); err != nil {
		// With no supervisor nobody could end this VM any more, so this pause counts against its time to shut down.
		m.paused.Store(false)
		time.Sleep(unsupervisedRetry)
		return
	}
	m.lastResume.Store(time.Now().UnixNano())
	m.paused.Store(false)
}

// pausedWithin reports whether the guest has been paused at any time in the last period.
func (m *Machine) pausedWithin(period time.Duration) bool {
	return m.paused.Load() || time.Since(time.Unix(0, m.lastResume.Load())) < period
}
