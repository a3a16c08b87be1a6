package filelocks

import "sync"

// A DeadlockDetector knows who waits for whose byte-range lock in one share. It cannot see a cycle that passes outside
// the guest. The zero value is ready for use.
type DeadlockDetector struct {
	mu      sync.Mutex
	byOwner map[uint64]lockWait
}

type lockWait struct {
	blocker uint64
	changed <-chan struct{} // Once this is closed, the blocker may no longer be in the way.
}

// beginWait reports false if the wait would never end.
func (d *DeadlockDetector) beginWait(owner, blocker uint64, changed <-chan struct{}) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := lockWait{blocker, changed}
	for range len(d.byOwner) + 1 {
		if next.changed == nil || isClosed(next.changed) {
			break
		}
		if next.blocker == owner {
			return false
		}
		next = d.byOwner[next.blocker]
	}
	if d.byOwner == nil {
		d.byOwner = map[uint64]lockWait{}
	}
	d.byOwner[owner] = lockWait{blocker, changed}
	return true
}

func (d *DeadlockDetector) endWait(owner uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.byOwner, owner)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
