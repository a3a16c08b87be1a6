package trail

import (
	"time"

	"golang.org/x/sys/unix"
)

// letReplyPass leaves the core to the hypervisor while that hands the guest its reply. time.Sleep is too coarse.
func letReplyPass() {
	const delay = 50 * time.Microsecond
	_ = unix.Nanosleep(new(unix.NsecToTimespec(delay.Nanoseconds())), nil) // To wake early does no harm.
}
