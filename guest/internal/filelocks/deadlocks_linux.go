package sharefs

import "sync"

// lockWaits is who waits for whose byte-range lock in one share. A cycle that passes outside the guest is not seen.
type lockWaits struct {
	mu      sync.Mutex
	byOwner map[uint64]lockWait
}

type lockWait struct {
	blocker uint64
	changed <-chan struct{} // once it is closed, the blocker may be in the way no more
}

// begin reports false if the wait would never end.
func (w *lockWaits) begin(owner, blocker uint64, changed <-chan struct{}) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	next := lockWait{blocker, changed}
	for range len(w.byOwner) + 1 {
		if next.changed == nil || isClosed(next.changed) {
			break
		} else if next.blocker == owner {
			return false
		}
		next = w.byOwner[next.blocker]
	}
	if w.byOwner == nil {
		w.byOwner = map[uint64]lockWait{}
	}
	w.byOwner[owner] = lockWait{blocker, changed}
	return true
}

func (w *lockWaits) end(owner uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.byOwner, owner)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
