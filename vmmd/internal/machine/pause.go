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
		m.paused.Store(true)
		if m.Supervisor.AwaitRoom() == nil {
			m.lastResume.Store(time.Now().UnixNano())
		} else {
			// Nobody could end this VM any more, so its time to shut down runs on.
			m.paused.Store(false)
			time.Sleep(unsupervisedRetry)
		}
		m.paused.Store(false)
		if resumer.Resume() != nil {
			return hypervisor.Vanished
		}
		select {
		case m.resumed <- struct{}{}:
		default:
		}
	}
}

// pausedWithin reports whether the guest has lost any of that much time to a pause.
func (m *Machine) pausedWithin(period time.Duration) bool {
	return m.paused.Load() || time.Since(time.Unix(0, m.lastResume.Load())) < period
}
