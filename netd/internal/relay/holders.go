package relay

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

const (
	// One round of shedding takes one in stalledPart of the holders that have bytes waiting, or if
	// that is more, one in newestPart of all. It takes at least leastShed.
	stalledPart, newestPart, leastShed = 3, 32, 8
	// shedTime is how long a round waits for them to end. They cannot while the guest takes no frames.
	shedTime = time.Second
)

var errShed = errors.New("it was reset, because too many connections, or stalled ones, took all of netd's memory")

// holders are all the connections and exchanges for which netd keeps memory. The zero value is empty.
type holders struct {
	mu  sync.Mutex
	all map[*holder]struct{}
}

// A holder is one of them.
type holder struct {
	target string
	end    func()
	opened int64
	// outward carries what the near side sends, and inward what it receives.
	outward, inward pump

	evicted chan struct{} // closed when Shed has chosen it
	gone    chan struct{} // under holders.mu; made then, and closed at its release
}

// hold returns a holder that must be released. A call of end must lead to that.
func (r *Relay) hold(target string, end func()) *holder {
	h := &holder{target: target, end: end, opened: now(), evicted: make(chan struct{})}
	for _, p := range []*pump{&h.outward, &h.inward} {
		p.budget, p.evicted = r.Budget, h.evicted
	}
	r.holders.mu.Lock()
	defer r.holders.mu.Unlock()
	if r.holders.all == nil {
		r.holders.all = map[*holder]struct{}{}
	}
	r.holders.all[h] = struct{}{}
	return h
}

func (r *Relay) release(h *holder) {
	r.holders.mu.Lock()
	defer r.holders.mu.Unlock()
	delete(r.holders.all, h)
	if h.gone != nil {
		close(h.gone)
	}
}

var started = time.Now()

// now is a monotonic time that is never zero.
func now() int64 { return int64(time.Since(started)) + 1 }

// rank puts first the one that has had bytes waiting for longest, and after all such the newest.
func (h *holder) rank() int64 {
	rank := math.MaxInt64 - h.opened
	for _, since := range []int64{h.outward.since.Load(), h.inward.since.Load()} {
		if since != 0 {
			rank = min(rank, since)
		}
	}
	return rank
}

// choose returns the next to evict, and whether there are any holders at all.
func (hs *holders) choose() (chosen []*holder, remain bool) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	ranks, stalled := map[*holder]int64{}, 0
	for h := range hs.all {
		if h.gone == nil {
			ranks[h] = h.rank()
			if ranks[h] <= now() {
				stalled++
			}
			chosen = append(chosen, h)
		}
	}
	slices.SortFunc(chosen, func(a, b *holder) int { return cmp.Compare(ranks[a], ranks[b]) })
	chosen = chosen[:min(len(chosen), max(leastShed, stalled/stalledPart, len(chosen)/newestPart))]
	for _, h := range chosen {
		h.gone = make(chan struct{})
	}
	return chosen, len(hs.all) > 0
}

// Shed resets some connections to make room, and returns false if there are none.
func (r *Relay) Shed() bool {
	if r.abortLingering() >= leastShed {
		return true
	}
	chosen, remain := r.holders.choose()
	if len(chosen) == 0 {
		if remain {
			time.Sleep(shedTime)
		}
		return remain
	}
	for _, h := range chosen {
		close(h.evicted)
		go h.end()
	}
	r.Dialer.Deny(chosen[0].target, errShed.Error())
	timeout := time.After(shedTime)
	for _, h := range chosen {
		select {
		case <-h.gone:
		case <-timeout:
			return true
		}
	}
	return true
}

// abortLingering ends the connections that we have closed, and whose last bytes or own close the guest withholds.
func (r *Relay) abortLingering() (count int) {
	var cut *target
	for _, dangling := range tcpip.GetDanglingEndpoints() {
		endpoint, isTCP := dangling.(*tcp.Endpoint)
		if !isTCP {
			continue
		}
		switch endpoint.EndpointState() {
		case tcp.StateClose, tcp.StateError:
			continue
		case tcp.StateFinWait1, tcp.StateClosing, tcp.StateLastAck:
			cut = new(r.target(endpoint.ID))
		}
		endpoint.Abort()
		count++
	}
	if cut != nil {
		r.Dialer.Deny(cut.String(), errShed.Error())
	}
	return count
}
