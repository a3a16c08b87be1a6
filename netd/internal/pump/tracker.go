package pump

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"quoll/internal/membudget"
	"quoll/netd/internal/guestsock"
)

const (
	// One round of eviction takes one in stalledShare of the pairs that have bytes pending or, if that is more, one in
	// overallShare of all. It takes at least MinEvicted.
	stalledShare, overallShare = 3, 32

	// MinEvicted is the fewest connections whose end is worth another measurement of memory.
	MinEvicted = 8

	// evictTimeout is how long a round waits for them to end. They cannot while the guest takes no frames.
	evictTimeout = time.Second

	// With fewConnections open, new ones get smaller buffers. With manyConnections they get the least, and park.
	fewConnections, manyConnections = 16, 128

	// Those smaller sizes bound what netstack holds for a connection, in each direction.
	busyWindow, crowdedWindow = 32 << 10, 8 << 10

	// crowdedKeepAlive replaces the usual one when there are many connections. The guest's resets can then be lost,
	// and what it has left behind may keep others out.
	crowdedKeepAlive = 15 * time.Second
)

// ErrEvicted is why a connection was ended to make room.
var ErrEvicted = errors.New("it was reset, because too many connections, or stalled ones, took all of netd's memory")

// A Tracker knows every connection and UDP exchange for which netd keeps memory. The zero Tracker is empty.
type Tracker struct {
	// Budget is the process's. It may be nil, and must be set before the first Track.
	Budget *membudget.Budget

	mu    sync.Mutex
	pairs map[*Pair]struct{}
}

// A Pair is the two pumps of one connection or UDP exchange.
type Pair struct {
	// Outward carries what the near side sends, and Inward what it receives.
	Outward, Inward Pump

	tracker *Tracker
	target  string
	end     func()
	opened  int64

	evicted  chan struct{} // closed when Evict has chosen it
	released chan struct{} // under tracker.mu; made when it is chosen, and closed by Release
}

// Track returns a pair that must be released. Evict may call end, which must lead to that.
func (t *Tracker) Track(target string, end func()) *Pair {
	p := &Pair{tracker: t, target: target, end: end, opened: now(), evicted: make(chan struct{})}
	p.Outward.budget, p.Outward.evicted = t.Budget, p.evicted
	p.Inward.budget, p.Inward.evicted = t.Budget, p.evicted
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pairs == nil {
		t.pairs = map[*Pair]struct{}{}
	}
	t.pairs[p] = struct{}{}
	return p
}

// Release says that the connection holds no more memory.
func (p *Pair) Release() {
	p.tracker.mu.Lock()
	defer p.tracker.mu.Unlock()
	delete(p.tracker.pairs, p)
	if p.released != nil {
		close(p.released)
	}
}

// ScaleTo lowers what a new connection can pin in netd, the more connections are open. Call it before Splice.
func (p *Pair) ScaleTo(connections int, guest guestsock.Conn) {
	if connections < fewConnections {
		return // It keeps the full size.
	}
	size := int64(busyWindow)
	if connections >= manyConnections {
		size = crowdedWindow
		p.Outward.parks = true
		p.Inward.parks = true
		guest.SetKeepAlive(crowdedKeepAlive)
	}
	guest.SetSendBuffer(size)
	guest.SetReceiveBuffer(size)
}

// Evict ends some connections to make room, and returns false if there are none. report is told the first one's target.
func (t *Tracker) Evict(report func(target string)) bool {
	chosen, remain := t.choose()
	if len(chosen) == 0 {
		if remain {
			time.Sleep(evictTimeout) // All have been chosen before, and are still ending.
		}
		return remain
	}
	for _, p := range chosen {
		close(p.evicted)
		go p.end()
	}
	report(chosen[0].target)
	timeout := time.After(evictTimeout)
	for _, p := range chosen {
		select {
		case <-p.released:
		case <-timeout:
			return true
		}
	}
	return true
}

// choose returns the next to evict, and whether there are any pairs at all.
func (t *Tracker) choose() (chosen []*Pair, remain bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ranks := map[*Pair]int64{}
	stalled := 0
	for p := range t.pairs {
		if p.released != nil {
			continue
		}
		ranks[p] = p.rank()
		if ranks[p] <= now() {
			stalled++
		}
		chosen = append(chosen, p)
	}
	slices.SortFunc(chosen, func(a, b *Pair) int { return cmp.Compare(ranks[a], ranks[b]) })
	count := max(MinEvicted, stalled/stalledShare, len(chosen)/overallShare)
	chosen = chosen[:min(len(chosen), count)]
	for _, p := range chosen {
		p.released = make(chan struct{})
	}
	return chosen, len(t.pairs) > 0
}

// rank is lowest for the pair that has had bytes pending for longest. After all such come the others, newest first.
func (p *Pair) rank() int64 {
	rank := math.MaxInt64 - p.opened
	for _, since := range []int64{p.Outward.pendingSince.Load(), p.Inward.pendingSince.Load()} {
		if since != 0 {
			rank = min(rank, since)
		}
	}
	return rank
}

var started = time.Now()

// now returns a monotonic time that is never zero.
func now() int64 { return int64(time.Since(started)) + 1 }
