// Package membudget holds a daemon's memory under one limit, whatever its peers do.
//
// It goes by what the Go runtime has taken, not by a sum of buffers, so it also covers stacks and
// whatever a library keeps. Work that takes memory for a peer calls Wait before and Count after.
package membudget

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

const (
	// measureEvery is how much may be counted between two measurements.
	measureEvery = 256 << 10
	// minCost is what any piece of work counts as, since it may start a goroutine.
	minCost = 4 << 10
	// headroom is the part of the limit that is left for garbage, so that the collector does not run all the time.
	headroom = 8 << 20
	// slack is how near the runtime keeps to its limit while the collector keeps up.
	slack = 2 << 20
	// maxProcessors bounds the runtime's caches, of which each processor has its own.
	maxProcessors = 8
)

// A Budget holds a process to a limit. A nil Budget has none.
type Budget struct {
	limit   int64
	shed    func() bool
	counted atomic.Int64
	// reclaimed is set while the process is over its budget, and is closed when that ends.
	reclaimed atomic.Pointer[chan struct{}]

	mu      sync.Mutex
	samples [6]metrics.Sample
}

// New limits the whole process. While more is in use than the limit has room for, Wait blocks and
// shed is called again and again. shed returns once it has let go of something, or false if nothing is left.
// A process that can let go of nothing has no shed, and asks Over in place of Count and Wait.
func New(limit int64, shed func() bool) *Budget {
	debug.SetMemoryLimit(limit)
	if runtime.GOMAXPROCS(0) > maxProcessors {
		runtime.GOMAXPROCS(maxProcessors)
	}
	// These are in the order in which Over reads them.
	samples := [...]metrics.Sample{
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/unused:bytes"},
	}
	return &Budget{limit: limit, shed: shed, samples: samples}
}

// Count notes that so many bytes may have been taken. It never blocks.
func (b *Budget) Count(bytes int) {
	if b == nil {
		return
	}
	counted := b.counted.Add(int64(max(bytes, minCost)))
	if counted < measureEvery {
		return
	}
	b.counted.Store(0)
	if !b.Over() {
		return
	}
	reclaimed := make(chan struct{})
	if b.reclaimed.CompareAndSwap(nil, &reclaimed) {
		go func() {
			b.reclaim()
			b.reclaimed.Store(nil)
			close(reclaimed)
		}()
	}
}

// Full reports whether Wait would block.
func (b *Budget) Full() bool { return b != nil && b.reclaimed.Load() != nil }

// Wait returns when there is room, or cancel is closed. Its caller must hold nothing that shed needs.
func (b *Budget) Wait(cancel <-chan struct{}) {
	if b == nil {
		return
	}
	if reclaimed := b.reclaimed.Load(); reclaimed != nil {
		select {
		case <-*reclaimed:
		case <-cancel:
		}
	}
}

// Over reports whether the collector has fallen behind, or would not leave the headroom if it ran now.
func (b *Budget) Over() bool {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	metrics.Read(b.samples[:])
	value := func(i int) int64 { return int64(b.samples[i].Value.Uint64()) }
	total, released, free, objects, live, holes := value(0), value(1), value(2), value(3), value(4), value(5)
	resident := total - released
	needed := resident - free - objects + live // Holes between objects are part of it, but can be filled again.
	return resident > b.limit+slack || needed > b.limit-slack || needed-holes > b.limit-headroom
}

// reclaim returns when the process is within its budget, or has nothing left to let go of.
func (b *Budget) reclaim() {
	for {
		runtime.GC() // It takes two collections to empty a sync.Pool.
		debug.FreeOSMemory()
		if !b.Over() || !b.shed() {
			return
		}
	}
}
