// Package memory holds credd to one budget, whatever the guest and its origins do.
//
// All that it holds comes from bytes that were read, so each read counts. As memory grows, new requests wait.
// If it still grows, the guest's connections are closed, the least useful first.
package memory

import (
	"context"
	"io"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"quoll/internal/membudget"
)

const (
	// limit is all that the runtime may take, garbage included. With more than admitBelow live, new requests wait.
	limit, admitBelow = 36 << 20, 20 << 20

	// alwaysAdmitted is how many requests may be in progress however much is live, since those that wait hold memory
	// too.
	alwaysAdmitted = 8

	// A request counts as newRequestCost on top of what is live, until it has had settleTime to fill its buffers.
	newRequestCost, settleTime = 384 << 10, 2 * time.Second

	// guestReadCost is what a read from the guest counts as. A few bytes of HTTP/2 can start many requests.
	guestReadCost = 32 << 10

	// retryDelay is how soon a request that waits looks again, and how long closed connections get to let go of their
	// memory.
	retryDelay = 10 * time.Millisecond

	// recountEvery is how often requests that wait have the collector run, since nothing else may.
	recountEvery = 250 * time.Millisecond
)

// A Budget admits requests and closes connections, so that one process stays within the limit.
type Budget struct {
	process *membudget.Budget
	live    func() int64 // as of the last collection
	collect func()
	onShed  func(count int)

	admitting chan struct{} // held by the first of the requests that wait

	// active counts the requests in progress, and unsettled those of them that have not had their settleTime.
	active, unsettled atomic.Int64

	mu    sync.Mutex
	conns map[*Conn]struct{}
}

// ForProcess returns the budget of this process. onShed is told whenever connections have been closed for it.
func ForProcess(onShed func(count int)) *Budget {
	b := New(liveBytes, runtime.GC, onShed)
	b.process = membudget.New(limit, b.shed)
	return b
}

// New returns a budget that only admits requests. It measures with live, after collect has brought that up to date.
func New(live func() int64, collect func(), onShed func(count int)) *Budget {
	return &Budget{
		live: live, collect: collect, onShed: onShed, admitting: make(chan struct{}, 1), conns: map[*Conn]struct{}{},
	}
}

func liveBytes() int64 {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}

// Admit waits until there is room for one more request. It returns how many are then in progress, and what to call at
// its end.
func (b *Budget) Admit(ctx context.Context) (active int64, done func(), _ error) {
	select {
	case b.admitting <- struct{}{}:
		defer func() { <-b.admitting }()
	case <-ctx.Done():
		return 0, nil, ctx.Err()
	}
	counted := time.Now()
	for b.active.Load() >= alwaysAdmitted && b.live()+b.unsettled.Load()*newRequestCost >= admitBelow {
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
	b.unsettled.Add(1)
	settling := time.AfterFunc(settleTime, func() { b.unsettled.Add(-1) })
	return b.active.Add(1), func() {
		if settling.Stop() {
			b.unsettled.Add(-1)
		}
		b.active.Add(-1)
	}, nil
}

// noteRead returns once the bytes that were just read may be used.
func (b *Budget) noteRead(size int) {
	b.process.Count(size)
	b.process.Wait(nil)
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
