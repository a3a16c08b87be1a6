// Package wait bounds the self-test's waits on the host.
package wait

import "time"

// Timeout is the unit of every wait. It is enough for a guest that is emulated inside an emulator.
const Timeout = 3 * time.Minute

// Until polls a condition, and reports whether it came to hold in time. A poll may run a program, so Until sleeps for
// as long as each one took. On a slow host it would otherwise take the CPU from the VMs that it judges.
func Until(timeout time.Duration, condition func() bool) bool {
	deadline := time.Now().Add(timeout)
	for {
		began := time.Now()
		if condition() {
			return true
		}
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(max(20*time.Millisecond, time.Since(began)))
	}
}
