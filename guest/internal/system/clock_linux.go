package system

import (
	"errors"
	"log"
	"math"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// tolerance is how far the clock may be from the host's before it is set. What the host sends is no more
// exact than that.
const tolerance = 250 * time.Millisecond

// A Clock keeps the guest's time at the host's.
type Clock struct {
	mu sync.Mutex

	// mark is a time since boot, and offset is what to add to such a time to get the host's. Both are in nanoseconds.
	mark, offset int64
}

func sinceBoot() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Every supported kernel has it.
	return now.Nano()
}

// Mark notes the moment that the next Set speaks of.
func (c *Clock) Mark() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mark = sinceBoot()
}

// Set takes the host's time at the mark.
func (c *Clock) Set(unixNanos int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offset = unixNanos - c.mark
	return c.correct()
}

func (c *Clock) correct() error {
	right := sinceBoot() + c.offset
	if time.Duration(time.Now().UnixNano()-right).Abs() < tolerance {
		return nil
	}
	return unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(right)))
}

// Keep puts the clock right whenever a program sets it. It returns only if it cannot.
func (c *Clock) Keep() { log.Print("the clock is no longer kept: ", c.keep()) }

func (c *Clock) keep() error {
	timer, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_CLOEXEC)
	if err != nil {
		return err
	}
	// This timer never expires, but a read of it fails with ECANCELED when the clock is set.
	never := unix.ItimerSpec{Value: unix.NsecToTimespec(math.MaxInt64 / 2)}
	if err := unix.TimerfdSettime(timer, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, &never, nil); err != nil {
		return err
	}
	for {
		_, err := unix.Read(timer, make([]byte, 8))
		if err != nil && !errors.Is(err, unix.ECANCELED) && !errors.Is(err, unix.EINTR) {
			return err
		}
		c.mu.Lock()
		err = c.correct()
		c.mu.Unlock()
		if err != nil {
			return err
		}
	}
}
