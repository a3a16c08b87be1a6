// Package wallclock tells when the host's clock has jumped, as it does after a sleep. It asks only the kernel.
package wallclock

import (
	"time"

	"golang.org/x/sys/unix"
)

// Jumps returns a channel that yields whenever the clock is set, or the host wakes.
func Jumps() (<-chan struct{}, error) {
	timer, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	never := unix.ItimerSpec{Value: unix.NsecToTimespec(time.Now().AddDate(100, 0, 0).UnixNano())}
	jumps := make(chan struct{}, 1)
	go func() {
		for {
			_, _ = unix.Read(timer, make([]byte, 8)) // A jump shows as an error.
			jumps <- struct{}{}
		}
	}()
	return jumps, unix.TimerfdSettime(timer, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, &never, nil)
}
