package vm

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"quoll/internal/audit"
	"quoll/internal/diskspace"
	"quoll/internal/logs"
)

// This file keeps a guest's disks out of the reserve on the host's disk. Near the reserve, the kernel is told to
// refuse the hypervisor's writes, and the hypervisor then pauses its guest. A guest that writes nothing runs on.

const (
	// maxWriteRate, in bytes a second, is more than any disk takes. Free space is measured again before a guest
	// that wrote this fast could use it up, and at least once a second.
	maxWriteRate = 8 << 30

	minPollInterval = 2 * time.Millisecond

	// pausedPollInterval is how soon a paused guest learns that there is room.
	pausedPollInterval = 200 * time.Millisecond

	// writeRetryInterval is for a write that failed although there is room, as under a quota.
	writeRetryInterval = 10 * time.Second
)

// reserve is the state of a VM's writes to its disks.
type reserve struct {
	mu            sync.Mutex
	writesBlocked bool
	pauseReason   string // empty unless the guest is paused
	lastResume    time.Time
}

// headroom returns how much the guest may still write to the fullest file system that has one of its disks.
func (v *VM) headroom(writesBlocked bool) int64 {
	least := int64(math.MaxInt64)
	for _, file := range v.files[hypervisor] {
		if file.Name != "disk" && file.Name != "volume" {
			continue
		}
		usage, err := diskspace.Measure(int(file.Fd()))
		if err != nil || usage.Reserve == 0 {
			continue // A file system that gives no size can still refuse a write.
		}
		switch {
		case v.stopping.isSet():
			least = min(least, usage.Free-usage.ShutdownFloor())
		case writesBlocked:
			least = min(least, usage.Free-usage.ResumeAt())
		default:
			least = min(least, usage.Free-usage.PauseBelow())
		}
	}
	return least
}

// enforceReserve blocks or unblocks the hypervisor's writes. It returns the headroom, which is negative if they
// are blocked.
func (v *VM) enforceReserve() int64 {
	v.reserve.mu.Lock()
	defer v.reserve.mu.Unlock()
	headroom := v.headroom(v.reserve.writesBlocked)
	block := headroom < 0
	writer := v.child(hypervisor)
	if block != v.reserve.writesBlocked && writer != nil && !v.ending.isSet() {
		if err := blockWrites(writer.Process.Pid, block); err != nil {
			v.log.Warn("cannot limit the hypervisor's writes", logs.Err(err))
		}
		v.reserve.writesBlocked = block
	}
	return headroom
}

// keepReserve runs from when the guest is ready until the VM ends.
func (v *VM) keepReserve() {
	for !v.ending.isSet() {
		time.Sleep(pollInterval(v.enforceReserve()))
	}
}

func pollInterval(headroom int64) time.Duration {
	if headroom < 0 {
		return pausedPollInterval
	}
	const bytesPerMillisecond = maxWriteRate / 1000
	untilFull := time.Duration(min(headroom, maxWriteRate)/bytesPerMillisecond) * time.Millisecond
	return max(untilFull, minPollInterval)
}

// awaitRoom holds a paused guest until its write is worth another try.
func (v *VM) awaitRoom(ctx context.Context) error {
	if !v.running.isSet() {
		v.kill(errors.New("the host could not write its disk, and may have no space left on device"))
		return nil
	}
	reason, retryInterval := v.markPaused()
	v.journal.RecordFor(supervisor, audit.Event{Kind: audit.EventPause, Reason: reason})
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(retryInterval):
		}
		if v.enforceReserve() >= 0 {
			break
		}
	}
	v.journal.RecordFor(supervisor, audit.Event{Kind: audit.EventResume})
	v.markResumed()
	return nil
}

// markPaused records why the guest is paused. It returns that, and how long to wait between checks for room.
func (v *VM) markPaused() (reason string, retryInterval time.Duration) {
	v.reserve.mu.Lock()
	defer v.reserve.mu.Unlock()
	hasRoom := !v.reserve.writesBlocked && v.headroom(false) >= 0
	failedAgain := time.Since(v.reserve.lastResume) < writeRetryInterval
	if hasRoom && failedAgain {
		v.reserve.pauseReason = "the host cannot write its disk"
		return v.reserve.pauseReason, writeRetryInterval
	}
	v.reserve.pauseReason = "the host's disk is full, but for its reserve"
	return v.reserve.pauseReason, pausedPollInterval
}

func (v *VM) markResumed() {
	v.reserve.mu.Lock()
	defer v.reserve.mu.Unlock()
	v.reserve.pauseReason = ""
	v.reserve.lastResume = time.Now()
}

// pauseReason is empty unless the guest is paused.
func (v *VM) pauseReason() string {
	v.reserve.mu.Lock()
	defer v.reserve.mu.Unlock()
	return v.reserve.pauseReason
}

// pausedWithin reports whether the guest has been paused at any time in the last period.
func (v *VM) pausedWithin(period time.Duration) bool {
	v.reserve.mu.Lock()
	defer v.reserve.mu.Unlock()
	return v.reserve.pauseReason != "" || time.Since(v.reserve.lastResume) < period
}
