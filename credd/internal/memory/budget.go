// Package memory holds credd to one budget, whatever the guest and its origins do.
//
// The buffers of TLS and HTTP are the libraries' own, so the budget goes by what the garbage collector finds live.
// All of that comes from bytes that were read, so each read looks at it first. As it grows, new requests wait.
// If it still grows, the guest's connections are closed, the least useful first.
package memory

import (
	"context"
	"io"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// With more than admitBelow live, new requests wait. With more than shedAbove, connections are closed.
	// The collector keeps all that the runtime has, garbage included, near total.
	admitBelow, shedAbove, total = 20 << 20, 28 << 20, 36 << 20

	// alwaysAdmitted is how many requests may be in progress however much is live, since those that wait hold memory too.
	alwaysAdmitted = 8

	// A request counts as newCost on top of what is live, until it has had settleTime to fill its buffers.
	newCost, settleTime = 384 << 10, 2 * time.Second

	// checkEvery is how many bytes may be read between two looks. A read counts as at least minRead.
	checkEvery, minRead = 64 << 10, 8 << 10

	// retryDelay is how soon a request that waits looks again, and how long closed connections get to let go of their memory.
	retryDelay = 10 * time.Millisecond

	// recountEvery is how often requests that wait have the collector run, since nothing else may.
	recountEvery = 250 * time.Millisecond
)

// A Budget is one process's.
type Budget struct {
	live    func() int64 // as of the last collection
	collect func()
	onShed  func(count int)

	unchecked atomic.Int64
	shedding  sync.Mutex
	admitting chan struct{} // held by the first of the requests that wait

	active, young atomic.Int64

	mu    sync.Mutex
	conns map[*Conn]struct{}
}

// ForProcess returns the budget of this process. onShed is told whenever connections have been closed for it.
func ForProcess(onShed func(count int)) *Budget {
	debug.SetMemoryLimit(total)
	return New(liveBytes, runtime.GC, onShed)
}

// New returns a budget that measures with live, after collect has brought that up to date.
func New(live func() int64, collect func(), onShed func(count int)) *Budget {
	return &Budget{live: live, collect: collect, onShed: onShed, admitting: make(chan struct{}, 1), conns: map[*Conn]struct{}{}}
}

func liveBytes() int64 {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}

// Admit waits until there is room for one more request. It returns how many are then in progress, and what to call at its end.
func (b *Budget) Admit(ctx context.Context) (active int64, done func(), _ error) {
	select {
	case b.admitting <- struct{}{}:
		defer func() { <-b.admitting }()
	case <-ctx.Done():
		return 0, nil, ctx.Err()
	}
	counted := time.Now()
	for b.active.Load() >= alwaysAdmitted && b.live()+b.young.Load()*newCost >= admitBelow {
		select {
		case <-time.After(retryDelay):
		case <-ctx.Done():
			return 0, nil, ctx.Err()
		}
		if time.Since(counted) >= recountEvery {
			b.collect()
			counted = time.Now()
		}
	}
	b.young.Add(1)
	settling := time.AfterFunc(settleTime, func() { b.young.Add(-1) })
	return b.active.Add(1), func() {
		if settling.Stop() {
			b.young.Add(-1)
		}
		b.active.Add(-1)
	}, nil
}

// noteRead returns once the bytes that were just read may be used.
func (b *Budget) noteRead(size int) {
	if b.unchecked.Add(int64(max(size, minRead))) < checkEvery {
		return
	}
	b.shedding.Lock()
	defer b.shedding.Unlock()
	if b.live() > shedAbove {
		for b.collect(); b.live() > shedAbove && b.shed(); b.collect() {
			time.Sleep(retryDelay)
		}
	}
	b.unchecked.Store(0) // Until now, every read has waited.
}

// Meter returns a wire whose reads count.
func (b *Budget) Meter(wire io.ReadWriteCloser) io.ReadWriteCloser { return metered{wire, b} }

type metered struct {
	io.ReadWriteCloser
	budget *Budget
}

func (m metered) Read(p []byte) (int, error) {
	n, err := m.ReadWriteCloser.Read(p)
	m.budget.noteRead(n)
	return n, err
}
