//go:build !linux

// Package wallclock tells when the host's clock has jumped, as it does after a sleep. It asks only the kernel.
package wallclock

import "time"

// Jumps returns a channel that yields whenever the wall clock has moved against the monotonic one, which stops while
// the host sleeps.
func Jumps() (<-chan struct{}, error) {
	jumps := make(chan struct{}, 1)
	go func() {
		last := time.Now()
		for {
			time.Sleep(2 * time.Second)
			now := time.Now()
			monotonic := now.Sub(last)
			wall := now.Round(0).Sub(last.Round(0))
			if (wall - monotonic).Abs() > 100*time.Millisecond {
				jumps <- struct{}{}
			}
			last = now
		}
	}()
	return jumps, nil
}
