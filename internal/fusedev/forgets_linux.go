package fusedev

import (
	"sync"
	"sync/atomic"
)

// The kernel forgets each file that is removed, and waits for no answer. So forgets are put off until the server has
// to wait anyway, for the host or for a request.

const (
	// maxForgets bounds what is put off.
	maxForgets = 64

	// forgetsInAWait take about as long as the host takes to answer.
	forgetsInAWait = 6
)

// A forget is a struct fuse_forget_one.
type forget struct{ node, count uint64 }

// A forgetQueue has the forgets that have been read, and are still to be passed on.
type forgetQueue struct {
	length atomic.Int32

	mu      sync.Mutex
	pending []forget
}

func (d *Device) putOffForget(f forget) {
	q := &d.forgets
	q.mu.Lock()
	q.pending = append(q.pending, f)
	length := q.length.Add(1)
	q.mu.Unlock()
	if length >= maxForgets {
		d.passOnForgets()
	}
}

func (d *Device) passOnForgets() {
	q := &d.forgets
	q.mu.Lock()
	taken := q.pending
	q.pending = make([]forget, 0, forgetsInAWait)
	q.length.Store(0)
	q.mu.Unlock()
	for _, f := range taken {
		d.fs.Forget(f.node, f.count)
	}
}

// UseWait is for an answer that has just asked the host. Its caller must hold no lock that a Forget needs.
func (d *Device) UseWait() {
	if d.forgets.length.Load() >= forgetsInAWait {
		d.passOnForgets()
	}
}
