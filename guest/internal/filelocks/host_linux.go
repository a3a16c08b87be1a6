package filelocks

import (
	"strings"
	"syscall"

	"quoll/internal/lockset"
)

// The host holds the union of a table's locks, all through one open file, which is called the carrier. The methods
// here are called with the mutex held, and before the table is changed. For a file that is not on the host they do
// nothing.

// A HostFile is a file that is open through fsd.
type HostFile interface {
	// LockOnHost never waits. It returns the epoch of the fsd that answered.
	LockOnHost(request HostRequest) (epoch uint32, errno syscall.Errno)

	// TestOnHost returns a lock that stands in a request's way, or one that is Unlocked.
	TestOnHost(request HostRequest) (lockset.Lock, syscall.Errno)

	IsReadOnly() bool

	// Ref keeps the file open on the host until one more Unref.
	Ref()
	Unref()
}

// A HostRequest is a lock to take or give up on the host.
type HostRequest struct {
	lockset.Lock
	Flock bool

	// If Epoch is not zero, the request must fail with EIO once the fsd of that epoch has gone.
	Epoch uint32

	// Revalidate asks that the kernel's cache of the file be dropped if it is stale.
	Revalidate bool
}

// A hostLock is how the host holds a table's locks. It is zero while the table is empty.
type hostLock struct {
	carrier HostFile
	epoch   uint32

	// whole is set for a file of shared memory. The host then holds all of it exclusively, whatever the table says.
	whole bool
}

// isSharedMemory reports whether a name is that of a file through whose mapping a database's users talk: SQLite's
// index of its write-ahead log, or LMDB's table of readers. No lock can make that work across two kernels.
// Both take a shared lock on it for as long as they use it, so holding that exclusively keeps the other side out.
func isSharedMemory(name string) bool {
	return strings.HasSuffix(name, "-shm") || name == "lock.mdb" || strings.HasSuffix(name, ".mdb-lock")
}

func (t *table) hostRequest(l lockset.Lock) HostRequest {
	return HostRequest{Lock: l, Flock: t.isFlock, Epoch: t.host.epoch}
}

// isLost reports whether the host's locks have ended with an fsd.
func (t *table) isLost() bool {
	return t.host.carrier != nil && t.host.epoch != t.registry.client.Epoch()
}

func (t *table) testOnHost(request Request) (lockset.Lock, syscall.Errno) {
	if request.Host == nil || t.host.whole {
		return lockset.Lock{}, 0
	}
	file := request.Host
	if t.host.carrier != nil {
		file = t.host.carrier // Through any other, the guest's own locks would be in the way.
	}
	return file.TestOnHost(HostRequest{Lock: request.Lock, Flock: t.isFlock})
}

// lockOnHost returns once the kernel caches nothing that the lock's last holder has changed.
func (t *table) lockOnHost(request Request) syscall.Errno {
	switch {
	case request.Host == nil:
		return 0
	case t.isLost():
		return syscall.EIO
	case t.host.whole:
		return 0
	}
	needsWriteAccess := !t.isFlock && request.Type == lockset.Exclusive
	if needsWriteAccess && t.host.carrier != nil && t.host.carrier.IsReadOnly() {
		if errno := t.changeCarrier(request.Host); errno != 0 {
			return errno
		}
	}
	next := t.host
	if next.carrier == nil {
		next = hostLock{carrier: request.Host, whole: !t.isFlock && isSharedMemory(t.file.BaseName())}
	}
	wanted := t.hostRequest(request.Lock)
	wanted.Revalidate = true
	if next.whole {
		wanted.Lock = lockset.Whole(lockset.Exclusive)
	}
	epoch, errno := next.carrier.LockOnHost(wanted)
	if errno == syscall.EBADF {
		return syscall.ENOLCK // The host's file is not open for what the lock needs.
	}
	if errno != 0 {
		return errno
	}
	next.epoch = epoch
	t.setHost(next)
	t.registry.client.Notices.CatchUp()
	return 0
}

// changeCarrier replaces a carrier that is open only for reading, and so has only shared locks.
func (t *table) changeCarrier(next HostFile) syscall.Errno {
	for _, h := range t.holders {
		for _, l := range h.locks {
			if _, errno := next.LockOnHost(t.hostRequest(l)); errno != 0 {
				t.unlockAll(next)
				return errno
			}
		}
	}
	t.unlockAll(t.host.carrier)
	t.setHost(hostLock{carrier: next, epoch: t.host.epoch})
	return 0
}

func (t *table) unlockAll(file HostFile) {
	_, _ = file.LockOnHost(t.hostRequest(lockset.Whole(lockset.Unlocked))) // It fails only if they have ended with fsd.
}

func (t *table) setHost(next hostLock) {
	old := t.host.carrier
	t.host = next
	t.registry.update(t)
	if next.carrier != nil {
		next.carrier.Ref()
	}
	if old != nil {
		old.Unref()
	}
}

// empties reports whether a request leaves the table with no lock.
func (t *table) empties(request Request) bool {
	h := t.holders[request.Owner]
	return len(t.holders) == 1 && h != nil && len(h.locks.With(request.Lock)) == 0
}

// endsWriting reports whether a request has the host give up an exclusive lock, or some of one.
func (t *table) endsWriting(request Request) bool {
	if t.host.carrier == nil || request.Type == lockset.Exclusive {
		return false
	}
	if t.host.whole {
		return t.empties(request)
	}
	_, wasExclusive := t.heldBy(request.Owner).Conflict(withType(request.Lock, lockset.Shared))
	return wasExclusive
}

func withType(l lockset.Lock, t lockset.Type) lockset.Lock {
	l.Type = t
	return l
}

// unlockOnHost gives up the bytes that no other owner has locked.
func (t *table) unlockOnHost(request Request) {
	switch {
	case t.host.carrier == nil:
		return
	case t.empties(request):
		t.unlockAll(t.host.carrier)
		t.setHost(hostLock{})
		return
	case t.host.whole:
		return
	}
	unused := lockset.Set{withType(request.Lock, lockset.Shared)}
	for owner, h := range t.holders {
		if owner == request.Owner {
			continue
		}
		for _, l := range h.locks {
			unused = unused.With(withType(l, lockset.Unlocked))
		}
	}
	for _, l := range unused {
		// If this fails, fsd has died, or has no room to split a range. The host then holds too much until the table
		// is empty.
		_, _ = t.host.carrier.LockOnHost(t.hostRequest(withType(l, lockset.Unlocked)))
	}
}
