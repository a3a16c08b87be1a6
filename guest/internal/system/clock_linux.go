package system

import (
	"errors"
	"log"
	"math"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// tolerance is how far the clock may be from the host's before it is set. The host's word is no more exact.
const tolerance = 250 * time.Millisecond

// A Clock keeps the guest's time at the host's.
type Clock struct {
	mu           sync.Mutex
	mark, offset int64 // a time since boot, and what to add to one to get the host's
}

func sinceBoot() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Every kernel that we boot has it.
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
func (c *Clock) Keep() {
	timer, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_CLOEXEC)
	never := unix.ItimerSpec{Value: unix.NsecToTimespec(math.MaxInt64 / 2)}
	if err == nil {
		err = unix.TimerfdSettime(timer, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, &never, nil)
	}
	for err == nil {
		if _, err = unix.Read(timer, make([]byte, 8)); err == nil || errors.Is(err, unix.ECANCELED) || errors.Is(err, unix.EINTR) {
			c.mu.Lock()
			err = c.correct()
			c.mu.Unlock()
		}
	}
	log.Print("the clock is no longer kept: ", err)
}
