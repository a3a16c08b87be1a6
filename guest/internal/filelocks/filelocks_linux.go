package sharefs

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/internal/lockset"
)

// In an rw share the kernel leaves locks to us. This file settles them among the guest's programs, and
// hostlocks_linux.go has the host hold what those hold together.

const (
	// fsd never waits, so a lock that the host or another VM holds is asked for again, after pauses that double.
	firstLockPause, lastLockPause = 2 * time.Millisecond, 50 * time.Millisecond

	// releaseGrace is how long a lock that must not wait does so for one of the guest's own. A close returns
	// before we hear that it has ended a flock or an OFD lock.
	releaseGrace = 20 * time.Millisecond
)

// fileLocks are one file's. As in Linux, the two kinds do not meet.
type fileLocks struct {
	mu             sync.Mutex
	flocks, ranges lockTable
	changed        chan struct{} // closed, and replaced, at each change
}

// A lockTable is a file's locks of one kind.
type lockTable struct {
	node    *node
	flock   bool
	holders map[uint64]*lockHolder // by the kernel's number for a process, or for an open file
	host    hostLock
}

type lockHolder struct {
	locks lockset.Set
	pid   uint32
	open  fs.FileHandle // through which it last took one
}

// A lockRequest is one call of flock or fcntl.
type lockRequest struct {
	lockset.Lock
	owner uint64
	pid   uint32
	open  fs.FileHandle
}

var (
	lockTypes   = map[uint32]lockset.Type{syscall.F_UNLCK: lockset.Unlocked, syscall.F_RDLCK: lockset.Shared, syscall.F_WRLCK: lockset.Exclusive}
	kernelTypes = [...]uint32{lockset.Unlocked: syscall.F_UNLCK, lockset.Shared: syscall.F_RDLCK, lockset.Exclusive: syscall.F_WRLCK}
)

func newLockRequest(open fs.FileHandle, owner uint64, lk *fuse.FileLock) lockRequest {
	return lockRequest{lockset.Lock{Type: lockTypes[lk.Typ], Start: lk.Start, End: lk.End}, owner, lk.Pid, open}
}

func (n *node) lockTable(flags uint32) (*fileLocks, *lockTable) {
	if n.locks.Load() == nil {
		n.locks.CompareAndSwap(nil, &fileLocks{
			flocks:  lockTable{node: n, flock: true, holders: map[uint64]*lockHolder{}},
			ranges:  lockTable{node: n, holders: map[uint64]*lockHolder{}},
			changed: make(chan struct{}),
		})
	}
	locks := n.locks.Load()
	if flags&fuse.LK_FLOCK != 0 {
		return locks, &locks.flocks
	}
	return locks, &locks.ranges
}

// Getlk gives no pid for a lock from outside the guest.
func (n *node) Getlk(_ context.Context, open fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32, out *fuse.FileLock) (errno syscall.Errno) {
	locks, table := n.lockTable(flags)
	locks.mu.Lock()
	defer locks.mu.Unlock()
	request := newLockRequest(open, owner, lk)
	found, conflicts := table.conflict(request)
	if !conflicts {
		found.Lock, errno = table.testOnHost(request)
	}
	*out = fuse.FileLock{Typ: kernelTypes[found.Type], Start: found.Start, End: found.End, Pid: found.pid}
	return errno
}

func (n *node) Setlk(ctx context.Context, open fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32) syscall.Errno {
	return n.setLock(ctx, newLockRequest(open, owner, lk), flags, false)
}

func (n *node) Setlkw(ctx context.Context, open fs.FileHandle, owner uint64, lk *fuse.FileLock, flags uint32) syscall.Errno {
	return n.setLock(ctx, newLockRequest(open, owner, lk), flags, true)
}

func (n *node) setLock(ctx context.Context, request lockRequest, flags uint32, wait bool) syscall.Errno {
	if request.Type == lockset.Unlocked && n.locks.Load() == nil {
		return 0
	}
	locks, table := n.lockTable(flags)
	flushErrno := locks.flushBefore(table, request)
	defer n.share.waits.end(request.owner)
	graceEnds := time.Now().Add(releaseGrace)
	for pause := firstLockPause; ; pause = min(2*pause, lastLockPause) {
		blocker, changed, errno := locks.try(table, request)
		var retry <-chan time.Time
		switch {
		case errno == 0:
			return flushErrno
		case errno != syscall.EAGAIN:
			return errno
		case !wait && (blocker == nil || time.Now().After(graceEnds)):
			return errno
		case !wait:
			retry = time.After(time.Until(graceEnds))
		case blocker == nil:
			retry = time.After(pause)
		case !table.flock && !n.share.waits.begin(request.owner, blocker.owner, changed):
			return syscall.EDEADLK
		}
		var interrupted <-chan struct{}
		if wait {
			interrupted = ctx.Done()
		}
		select {
		case <-interrupted:
			return syscall.EINTR
		case <-changed:
		case <-retry:
		}
	}
}

// flushBefore writes out the guest's mappings, if a request lets somebody outside the guest in where it may have written.
// That makes requests of its own, so the mutex is not held.
func (l *fileLocks) flushBefore(table *lockTable, request lockRequest) syscall.Errno {
	l.mu.Lock()
	needed := table.endsWriting(request)
	l.mu.Unlock()
	if !needed {
		return 0
	}
	return table.node.share.mappable.flush(table.node)
}

// try fails with EAGAIN if the lock is held. The blocker is nil if that is outside the guest.
func (l *fileLocks) try(table *lockTable, request lockRequest) (blocker *lockRequest, changed <-chan struct{}, errno syscall.Errno) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := table.heldBy(request.owner)
	if table.flock && request.Type == lockset.Exclusive && len(held) > 0 && held[0].Type == lockset.Shared {
		// Linux gives up the shared flock first, or two who upgrade would wait for each other.
		unlock := request
		unlock.Type = lockset.Unlocked
		_ = l.apply(table, unlock) // An unlock never fails.
	}
	if found, conflicts := table.conflict(request); conflicts {
		return &found, l.changed, syscall.EAGAIN
	}
	errno = l.apply(table, request)
	return nil, l.changed, errno
}

// apply carries out a request that none of the guest's locks is in the way of. Its caller holds the mutex.
func (l *fileLocks) apply(table *lockTable, request lockRequest) syscall.Errno {
	holder := table.holders[request.owner]
	if request.Type == lockset.Unlocked && holder == nil {
		return 0
	}
	if request.Type == lockset.Unlocked {
		table.unlockOnHost(request)
	} else if errno := table.lockOnHost(request); errno != 0 {
		return errno
	}
	after := table.heldBy(request.owner).With(request.Lock)
	switch {
	case len(after) == 0:
		delete(table.holders, request.owner)
	case request.Type == lockset.Unlocked:
		holder.locks = after
	default:
		table.holders[request.owner] = &lockHolder{after, request.pid, request.open}
	}
	close(l.changed)
	l.changed = make(chan struct{})
	return 0
}

func (t *lockTable) heldBy(owner uint64) lockset.Set {
	if holder := t.holders[owner]; holder != nil {
		return holder.locks
	}
	return nil
}

// conflict returns another owner's lock that is in a request's way.
func (t *lockTable) conflict(request lockRequest) (lockRequest, bool) {
	for owner, holder := range t.holders {
		if found, conflicts := holder.locks.Conflict(request.Lock); conflicts && owner != request.owner {
			return lockRequest{found, owner, holder.pid, holder.open}, true
		}
	}
	return lockRequest{}, false
}

// releaseLocks ends the locks that were taken through an open file.
func (n *node) releaseLocks(open fs.FileHandle) {
	locks := n.locks.Load()
	if locks == nil {
		return
	}
	for _, table := range []*lockTable{&locks.flocks, &locks.ranges} {
		var requests []lockRequest
		locks.mu.Lock()
		for owner, holder := range table.holders {
			if holder.open == open {
				requests = append(requests, lockRequest{Lock: lockset.Whole(lockset.Unlocked), owner: owner, open: open})
			}
		}
		locks.mu.Unlock()
		for _, request := range requests {
			_ = locks.flushBefore(table, request) // Nobody is left to tell.
			locks.mu.Lock()
			if holder := table.holders[request.owner]; holder != nil && holder.open == open { // The kernel reuses an owner's number.
				_ = locks.apply(table, request) // An unlock never fails.
			}
			locks.mu.Unlock()
		}
	}
}
