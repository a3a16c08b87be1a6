package fusedev

import (
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/spin"
)

// An emulator runs the CPUs in turns, and empties a CPU's caches at each switch of address space. So while requests
// come in a burst, the server keeps all its threads on one CPU, and gives the caller's CPU its turn after each answer
// and no sooner. That would be slow beside a program that keeps a CPU busy, but such a program also ends the burst.

const (
	// A burst begins once requests have come less than burstGap apart for burstPeriods of the watch.
	burstGap     = 800 * time.Microsecond
	burstPeriods = 2

	// It ends with a period in which they have come more than lullGap apart.
	lullGap = 2 * time.Millisecond
)

// A burst follows the pace of one mount's requests.
type burst struct {
	isOn atomic.Bool

	// onChange is nil where the CPUs are real.
	onChange func(isOn bool)

	mu          sync.Mutex
	fastPeriods int
}

// notePeriod takes the number of requests in one period of the watch.
func (b *burst) notePeriod(requests uint64, length time.Duration) {
	if b.onChange == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fastPeriods++
	if time.Duration(requests)*burstGap < length {
		b.fastPeriods = 0
	}
	isLull := time.Duration(requests)*lullGap < length
	isOn := b.fastPeriods >= burstPeriods || b.isOn.Load() && !isLull
	if b.isOn.Swap(isOn) != isOn {
		b.onChange(isOn)
	}
}

// A confinement keeps the process on one CPU while any of its mounts has a burst.
type confinement struct {
	mu     sync.Mutex
	bursts int
	before unix.CPUSet
}

var process confinement

func (c *confinement) noteBurst(isOn bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer func() { spin.OthersAreIdle.Store(c.bursts > 0) }()
	if !isOn {
		c.bursts--
		if c.bursts == 0 {
			setAffinity(&c.before)
		}
		return
	}
	c.bursts++
	if c.bursts == 1 && unix.SchedGetaffinity(os.Getpid(), &c.before) == nil {
		var first unix.CPUSet
		first.Set(0)
		setAffinity(&first)
	}
}

// setAffinity sets that of every thread. It ignores its errors, which only make the server slower.
func setAffinity(cpus *unix.CPUSet) {
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		if id, err := strconv.Atoi(thread.Name()); err == nil {
			_ = unix.SchedSetaffinity(id, cpus)
		}
	}
}
