package nic

import (
	"sync/atomic"
	"time"
)

// reportInterval keeps a flood of bad frames to one journal line a second for each reason.
const reportInterval = time.Second

// A discardCounter counts discarded frames, and reports them without holding up the NIC.
type discardCounter struct {
	counts [dropReasonCount]atomic.Uint32
	dirty  chan struct{}
}

func newDiscardCounter(report func(reason string, count uint32)) *discardCounter {
	c := &discardCounter{dirty: make(chan struct{}, 1)}
	go func() {
		for range c.dirty {
			for reason, text := range dropReasonText {
				if count := c.counts[reason].Swap(0); count > 0 {
					report(text, count)
				}
			}
			time.Sleep(reportInterval)
		}
	}()
	return c
}

func (c *discardCounter) add(reason dropReason) {
	c.counts[reason].Add(1)
	select {
	case c.dirty <- struct{}{}:
	default:
	}
}

func (c *discardCounter) close() { close(c.dirty) }
