//go:build !linux

// Package wallclock tells when the host's clock has jumped, as it does after a sleep.
package wallclock

import "time"

// Jumps compares the wall clock with the monotonic one, which stops while the host sleeps.
func Jumps() (<-chan struct{}, error) {
	jumps := make(chan struct{}, 1)
	go func() {
		for last := time.Now(); ; {
			time.Sleep(2 * time.Second)
			now := time.Now()
			if (now.Sub(last) - now.Round(0).Sub(last.Round(0))).Abs() > 100*time.Millisecond {
				jumps <- struct{}{}
			}
			last = now
		}
	}()
	return jumps, nil
}
