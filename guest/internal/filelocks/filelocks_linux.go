// Package filelocks keeps the flock and fcntl locks of a writable share, which the guest's kernel leaves to the FUSE
// server. It settles them among the guest's own programs, and has fsd hold on the host what those hold together.
// It trusts the kernel and fsd.
package filelocks

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"

	"quoll/internal/lockset"
)

const (
	// fsd never waits, so a lock that the host or another VM holds is asked for again, after pauses that double.
	firstPause = 2 * time.Millisecond
	maxPause   = 50 * time.Millisecond

	// releaseGrace is how long a lock that must not wait does so for one of the guest's own. A close returns before
	// the FUSE server hears that it has ended a flock or an OFD lock.
	releaseGrace = 20 * time.Millisecond
)

// A File is a file that can be locked.
type File interface {
	BaseName() string
	InodeNumber() uint64

	// FlushMappings returns once the host has all that was written through mappings in the file's share.
	FlushMappings() syscall.Errno
}

// A Request is one call of flock or fcntl, or a lock that such a call has taken.
type Request struct {
	lockset.Lock

	// Flock says that it is flock(2)'s, and not fcntl(2)'s.
	Flock bool

	// Owner is the kernel's number for a process, or for an open file.
	Owner uint64
	PID   uint32

	// Open is the open file through which the call was made. Host is the same, or nil if it is not on the host.
	Open fs.FileHandle
	Host HostFile
}

// Locks are one file's. As in Linux, flocks and byte-range locks do not conflict with each other.
type Locks struct {
	file      File
	registry  *Registry
	deadlocks *DeadlockDetector

	mu             sync.Mutex
	flocks, ranges table
	changed        chan struct{} // It is closed, and replaced, at each change.
}

// A table is a file's locks of one kind.
type table struct {
	*Locks
	isFlock bool
	holders map[uint64]*holder // by owner
	host    hostLock
}

type holder struct {
	locks lockset.Set
	pid   uint32
	open  fs.FileHandle // through which it last took a lock
}

// New returns the locks of a file that has none yet. The detector is that of the file's share.
func New(file File, registry *Registry, deadlocks *DeadlockDetector) *Locks {
	l := &Locks{file: file, registry: registry, deadlocks: deadlocks, changed: make(chan struct{})}
	l.flocks = table{Locks: l, isFlock: true, holders: map[uint64]*holder{}}
	l.ranges = table{Locks: l, holders: map[uint64]*holder{}}
	return l
}

func (l *Locks) tableFor(request Request) *table {
	if request.Flock {
		return &l.flocks
	}
	return &l.ranges
}

// Test returns a lock that stands in a request's way, or one that is Unlocked.
// A lock from outside the guest has no PID.
func (l *Locks) Test(request Request) (Request, syscall.Errno) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tableFor(request)
	if found, conflicts := t.conflict(request); conflicts {
		return found, 0
	}
	found, errno := t.testOnHost(request)
	return Request{Lock: found}, errno
}

// Set takes, changes or gives up a lock. If another holds that, it fails with EAGAIN, or if wait is set, it waits
// until ctx ends.
func (l *Locks) Set(ctx context.Context, request Request, wait bool) syscall.Errno {
	t := l.tableFor(request)
	flushErrno := t.flushBefore(request)
	defer l.deadlocks.endWait(request.Owner)
	var interrupted <-chan struct{}
	if wait {
		interrupted = ctx.Done()
	}
	graceEnds := time.Now().Add(releaseGrace)
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		blocker, changed, errno := t.try(request)
		if errno == 0 {
			return flushErrno
		}
		if errno != syscall.EAGAIN {
			return errno
		}
		isHeldOutside := blocker == nil
		var retry <-chan time.Time
		switch {
		case !wait && (isHeldOutside || time.Now().After(graceEnds)):
			return syscall.EAGAIN
		case !wait:
			retry = time.After(time.Until(graceEnds))
		case isHeldOutside:
			retry = time.After(pause)
		case !t.isFlock && !l.deadlocks.beginWait(request.Owner, blocker.Owner, changed):
			return syscall.EDEADLK
		}
		select {
		case <-interrupted:
			return syscall.EINTR
		case <-changed:
		case <-retry:
		}
	}
}

// flushBefore writes out the guest's mappings, if a request lets somebody outside the guest in where the guest may
// have written. That makes requests of its own, so the mutex is not held meanwhile.
func (t *table) flushBefore(request Request) syscall.Errno {
	t.mu.Lock()
	needed := t.endsWriting(request)
	t.mu.Unlock()
	if !needed {
		return 0
	}
	return t.file.FlushMappings()
}

// try fails with EAGAIN if the lock is held. The blocker is nil if its holder is outside the guest.
func (t *table) try(request Request) (blocker *Request, changed <-chan struct{}, errno syscall.Errno) {
	t.mu.Lock()
	defer t.mu.Unlock()
	held := t.heldBy(request.Owner)
	if t.isFlock && request.Type == lockset.Exclusive && len(held) > 0 && held[0].Type == lockset.Shared {
		t.unlock(request) // Linux gives up a shared flock first, or two who upgrade would wait for each other.
	}
	if found, conflicts := t.conflict(request); conflicts {
		return &found, t.changed, syscall.EAGAIN
	}
	if request.Type == lockset.Unlocked {
		t.unlock(request)
	} else {
		errno = t.lock(request)
	}
	return nil, t.changed, errno
}

// lock takes a lock that none of the guest's own is in the way of. Its caller holds the mutex.
func (t *table) lock(request Request) syscall.Errno {
	if errno := t.lockOnHost(request); errno != 0 {
		return errno
	}
	locks := t.heldBy(request.Owner).With(request.Lock)
	t.holders[request.Owner] = &holder{locks: locks, pid: request.PID, open: request.Open}
	t.wakeWaiters()
	return 0
}

// unlock gives up the bytes that a request covers. Its caller holds the mutex.
func (t *table) unlock(request Request) {
	h := t.holders[request.Owner]
	if h == nil {
		return
	}
	request.Type = lockset.Unlocked
	t.unlockOnHost(request)
	h.locks = h.locks.With(request.Lock)
	if len(h.locks) == 0 {
		delete(t.holders, request.Owner)
	}
	t.wakeWaiters()
}

func (l *Locks) wakeWaiters() {
	close(l.changed)
	l.changed = make(chan struct{})
}

func (t *table) heldBy(owner uint64) lockset.Set {
	if h := t.holders[owner]; h != nil {
		return h.locks
	}
	return nil
}

// conflict returns another owner's lock that is in a request's way.
func (t *table) conflict(request Request) (Request, bool) {
	for owner, h := range t.holders {
		if found, conflicts := h.locks.Conflict(request.Lock); conflicts && owner != request.Owner {
			return Request{Lock: found, Owner: owner, PID: h.pid}, true
		}
	}
	return Request{}, false
}

// Release ends the locks that were taken through an open file.
func (l *Locks) Release(open fs.FileHandle) {
	l.flocks.release(open)
	l.ranges.release(open)
}

func (t *table) release(open fs.FileHandle) {
	for _, owner := range t.ownersThrough(open) {
		request := Request{Lock: lockset.Whole(lockset.Unlocked), Owner: owner}
		_ = t.flushBefore(request) // Nobody is left to tell of a failure.
		t.mu.Lock()
		if h := t.holders[owner]; h != nil && h.open == open { // The kernel may have reused the owner's number.
			t.unlock(request)
		}
		t.mu.Unlock()
	}
}

func (t *table) ownersThrough(open fs.FileHandle) []uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	var owners []uint64
	for owner, h := range t.holders {
		if h.open == open {
			owners = append(owners, owner)
		}
	}
	return owners
}
