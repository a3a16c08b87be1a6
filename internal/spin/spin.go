// Package spin polls for what is about to happen. To sleep and be woken costs a guest an interrupt, two switches of
// thread and an exit to the host, which is more than most waits for a share take. It distrusts nobody.
package spin

import (
	"runtime"
	"time"
)

// hasOtherCPU is false if whoever is waited for could not run meanwhile.
var hasOtherCPU = runtime.NumCPU() > 1

// Until calls isDone until that reports true or the time is up, and returns its last answer. It calls it at least once.
// It is for what another of the guest's CPUs is to do.
func Until(limit time.Duration, isDone func() bool) bool { return poll(limit, isDone, Pause) }

// UntilHost is Until for what the host is to do. It gives an emulator's other CPUs no turn, so the interrupts for a
// request and for its reply are taken as one, afterwards.
func UntilHost(limit time.Duration, isDone func() bool) bool { return poll(limit, isDone, func() {}) }

func poll(limit time.Duration, isDone func() bool, between func()) bool {
	if isDone() {
		return true
	}
	for began := time.Now(); hasOtherCPU && time.Since(began) < limit; {
		between()
		if isDone() {
			return true
		}
	}
	return false
}

// Pause tells the CPU that this is a wait. An emulator that runs the CPUs in turns then goes on to the next.
func Pause()
