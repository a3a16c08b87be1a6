// Package spin polls for what is about to happen. To sleep and be woken costs a guest an interrupt, two switches of
// thread and an exit to the host, which is more than most waits for a share take. It distrusts nobody.
package spin

import (
	"runtime"
	"sync/atomic"
	"time"
)

// hasOtherCPU is false if whoever is waited for could not run meanwhile.
var hasOtherCPU = runtime.NumCPU() > 1

// Until calls isDone until that reports true or the time is up, and returns its last answer. It calls it at least once.
// It is for what another of the guest's CPUs is to do.
func Until(limit time.Duration, isDone func() bool) bool { return poll(limit, isDone, Pause) }

// OthersAreIdle is set while an emulator's other CPUs are thought to have nothing to do but wait for this process.
var OthersAreIdle atomic.Bool

// UntilHost is Until for what the host is to do. It gives idle CPUs no turn, so that they take the interrupts for a
// request and for its reply as one, afterwards.
func UntilHost(limit time.Duration, isDone func() bool) bool {
	if OthersAreIdle.Load() {
		return poll(limit, isDone, func() {})
	}
	return Until(limit, isDone)
}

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
