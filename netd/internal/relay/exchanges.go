package relay

import (
	"sync"
	"time"
)

const (
	// maxExchanges bounds the pairs of UDP ports that we remember. Past it, the longest idle is forgotten.
	maxExchanges = 1024

	// exchangeIdleTimeout is how long one is remembered without a datagram, as in a router.
	exchangeIdleTimeout = 3 * time.Minute
)

// An exchangeTable ends the UDP exchanges that are idle, since UDP has no close. The zero value is empty.
type exchangeTable struct {
	mu       sync.Mutex
	lastUsed map[*exchange]time.Time
}

// An exchange is the datagrams between one pair of ports.
type exchange struct {
	table *exchangeTable
	end   func()
	idle  *time.Timer
}

// add returns an exchange that must be removed. end is called when it is to be forgotten, and must not block.
func (t *exchangeTable) add(end func()) *exchange {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastUsed == nil {
		t.lastUsed = map[*exchange]time.Time{}
	}
	if len(t.lastUsed) == maxExchanges {
		oldest := t.longestIdleLocked()
		delete(t.lastUsed, oldest)
		oldest.end()
	}
	e := &exchange{table: t, end: end, idle: time.AfterFunc(exchangeIdleTimeout, end)}
	t.lastUsed[e] = time.Now()
	return e
}

func (t *exchangeTable) longestIdleLocked() *exchange {
	var oldest *exchange
	var since time.Time
	for e, used := range t.lastUsed {
		if oldest == nil || used.Before(since) {
			oldest, since = e, used
		}
	}
	return oldest
}

// touch notes a datagram in either direction.
func (e *exchange) touch() {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	if _, remembered := e.table.lastUsed[e]; remembered {
		e.table.lastUsed[e] = time.Now()
		e.idle.Reset(exchangeIdleTimeout)
	}
}

func (e *exchange) remove() {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	delete(e.table.lastUsed, e)
	e.idle.Stop()
}
