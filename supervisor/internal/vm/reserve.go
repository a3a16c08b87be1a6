package vm

import (
	"context"
	"math"
	"sync"
	"time"

	"quoll/internal/audit"
	"quoll/internal/diskspace"
	"quoll/internal/logs"
)

// This file keeps a guest's disks out of the host's reserve. Near it the kernel is told to refuse the
// hypervisor's writes, and the hypervisor then pauses its guest. A guest that writes nothing runs on.

const (
	// fastestWrite, in bytes a second, sets how soon the free space is measured again: within a second.
	fastestWrite = 8 << 30

	minPollInterval = 2 * time.Millisecond

	// pausedPollInterval is how soon a paused guest learns that there is room.
	pausedPollInterval = 200 * time.Millisecond

	// writeRetryInterval is for a write that failed although there is room, as under a quota.
	writeRetryInterval = 10 * time.Second
)

// reserve is the state of a VM's writes to its disks.
type reserve struct {
	mu      sync.Mutex
	blocked bool   // its writes are refused
	paused  string // why the guest is paused, if it is
	resumed time.Time
}

// headroom returns how much the guest may still write to the fullest file system that has one of its disks.
func (v *VM) headroom(blocked bool) int64 {
	least := int64(math.MaxInt64)
	for _, file := range v.files[hypervisor] {
		if file.Name != "disk" && file.Name != "volume" {
			continue
		}
		usage, err := diskspace.Measure(int(file.Fd()))
		switch {
		case err != nil || usage.Reserve == 0: // A file system that gives no size can still refuse a write.
		case v.stopping.isSet():
			least = min(least, usage.Free-usage.ShutdownFloor())
		case blocked:
			least = min(least, usage.Free-usage.ResumeAt())
		default:
			least = min(least, usage.Free-usage.PauseBelow())
		}
	}
	return least
}

// checkReserve blocks or unblocks the hypervisor's writes, and returns the headroom. That is negative if they are blocked.
func (v *VM) checkReserve() int64 {
	v.reserve.mu.Lock()
	defer v.reserve.mu.Unlock()
	headroom := v.headroom(v.reserve.blocked)
	v.mu.Lock()
	machine := v.children[hypervisor]
	v.mu.Unlock()
	if block := headroom < 0; block != v.reserve.blocked && machine != nil && !v.ending.isSet() {
		if err := blockWrites(machine.Process.Pid, block); err != nil {
			v.log.Warn("cannot limit the hypervisor's writes", logs.Err(err))
		}
		v.reserve.blocked = block
	}
	return headroom
}

// keepReserve runs from when the guest is ready until the VM ends.
func (v *VM) keepReserve() {
	for !v.ending.isSet() {
		interval := pausedPollInterval
		if headroom := min(v.checkReserve(), fastestWrite); headroom >= 0 {
			untilFull := time.Duration(headroom/(fastestWrite/1000)) * time.Millisecond
			interval = max(untilFull, minPollInterval)
		}
		time.Sleep(interval)
	}
}

// awaitRoom holds a paused guest until its write is worth another try.
func (v *VM) awaitRoom(ctx context.Context) error {
	if !v.running.isSet() {
		v.Kill("the host could not write its disk, and may have no space left on device")
		return nil
	}
	v.reserve.mu.Lock()
	reason, interval := "the host's disk is full, but for its reserve", pausedPollInterval
	if !v.reserve.blocked && v.headroom(false) >= 0 && time.Since(v.reserve.resumed) < writeRetryInterval {
		reason, interval = "the host cannot write its disk", writeRetryInterval
	}
	v.reserve.paused = reason
	v.reserve.mu.Unlock()
	v.journal.RecordFor(supervisor, audit.Event{Kind: audit.EventPause, Reason: reason})
	for hasRoom := false; !hasRoom; hasRoom = v.checkReserve() >= 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
		}
	}
	v.journal.RecordFor(supervisor, audit.Event{Kind: audit.EventResume})
	v.reserve.mu.Lock()
	defer v.reserve.mu.Unlock()
	v.reserve.paused, v.reserve.resumed = "", time.Now()
	return nil
}

// pauseReason is empty unless the guest is paused.
func (v *VM) pauseReason() string {
	v.reserve.mu.Lock()
	defer v.reserve.mu.Unlock()
	return v.reserve.paused
}

// pausedWithin reports whether the guest has lost any of that much time to a pause.
func (v *VM) pausedWithin(period time.Duration) bool {
	v.reserve.mu.Lock()
	defer v.reserve.mu.Unlock()
	return v.reserve.paused != "" || time.Since(v.reserve.resumed) < period
}
