package nic

import (
	"sync/atomic"
	"time"
)

// reportInterval keeps a flood of bad frames to one journal line a second for each fault.
const reportInterval = time.Second

// A tally counts discarded frames, and reports them without holding up the NIC.
type tally struct {
	counts [faults]atomic.Uint32
	dirty  chan struct{}
}

func newTally(report func(reason string, count uint32)) *tally {
	t := &tally{dirty: make(chan struct{}, 1)}
	go func() {
		for range t.dirty {
			for fault, reason := range reasons {
				if count := t.counts[fault].Swap(0); count > 0 {
					report(reason, count)
				}
			}
			time.Sleep(reportInterval)
		}
	}()
	return t
}

func (t *tally) add(f fault) {
	t.counts[f].Add(1)
	select {
	case t.dirty <- struct{}{}:
	default:
	}
}

func (t *tally) close() { close(t.dirty) }
