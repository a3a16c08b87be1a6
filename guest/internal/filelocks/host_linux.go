package sharefs

import (
	"context"
	"strings"
	"syscall"

	"quoll/internal/lockset"
	"quoll/schemas/files"
)

// The host holds the union of a table's locks, all through one open file. The functions here are called
// with the file's mutex held, and before the table is changed. For a private file they do nothing.

// A hostLock is that open file. It is zero while the table is empty.
type hostLock struct {
	carrier *file
	epoch   uint32

	// whole is set for a file of shared memory. The host then holds all of it exclusively, whatever the table says.
	whole bool
}

// isSharedMemory reports whether a name is that of a file through whose mapping a database's users talk: SQLite's
// index of its write-ahead log, or LMDB's table of readers. No lock can make that work across two kernels.
// Both take a shared lock on it for as long as they use it, so to hold that exclusively keeps the other side out.
func isSharedMemory(name string) bool {
	return strings.HasSuffix(name, "-shm") || name == "lock.mdb" || strings.HasSuffix(name, ".mdb-lock")
}

func (t *lockTable) fill(m files.Lock, l lockset.Lock) {
	m.SetType(files.LockType(l.Type))
	m.SetStart(l.Start)
	m.SetEnd(l.End)
	m.SetFlock(t.flock)
}

// lost reports whether the locks have ended with an fsd.
func (t *lockTable) lost() bool {
	return t.host.carrier != nil && t.host.epoch != t.node.share.host.epoch()
}

// ask returns the epoch of the fsd that answered.
func (t *lockTable) ask(f *file, l lockset.Lock, revalidate bool) (reply files.Reply, epoch uint32, errno syscall.Errno) {
	reply, errno = f.ask(func(r files.Request) error {
		if t.lost() {
			return syscall.EIO
		}
		epoch = epochOf(r.Handle())
		r.SetRevalidate(revalidate)
		m, err := r.NewLock()
		if err == nil {
			t.fill(m, l)
		}
		return err
	})
	return reply, epoch, errno
}

func (t *lockTable) testOnHost(request lockRequest) (lockset.Lock, syscall.Errno) {
	f, onHost := request.open.(*file)
	if !onHost || t.host.whole {
		return lockset.Lock{}, 0
	} else if t.host.carrier != nil {
		f = t.host.carrier
	}
	reply, errno := f.ask(func(r files.Request) error {
		m, err := r.NewTestLock()
		if err == nil {
			t.fill(m, request.Lock)
		}
		return err
	})
	if errno != 0 {
		return lockset.Lock{}, errno
	}
	found, _ := reply.Lock() // fsd is trusted.
	return lockset.Lock{Type: lockset.Type(found.Type()), Start: found.Start(), End: found.End()}, 0
}

// lockOnHost returns once the kernel caches nothing that the lock's last holder has changed.
func (t *lockTable) lockOnHost(request lockRequest) syscall.Errno {
	f, onHost := request.open.(*file)
	switch {
	case !onHost:
		return 0
	case t.lost():
		return syscall.EIO
	case t.host.whole:
		return 0
	}
	n, wanted, next := t.node, request.Lock, t.host
	if next.carrier == nil {
		name, _ := n.Parent()
		next = hostLock{carrier: f, whole: !t.flock && isSharedMemory(name)}
	} else if !t.flock && wanted.Type == lockset.Exclusive && next.carrier.access == files.Access_read {
		if errno := t.moveTo(f); errno != 0 {
			return errno
		}
		next = t.host
	}
	if next.whole {
		wanted = lockset.Whole(lockset.Exclusive)
	}
	_, errno := n.revalidate(func() (reply files.Reply, errno syscall.Errno) {
		reply, next.epoch, errno = t.ask(next.carrier, wanted, true)
		return reply, errno
	})
	if errno == syscall.EBADF { // The host's file is not open for what the lock needs.
		return syscall.ENOLCK
	} else if errno != 0 {
		return errno
	}
	t.setHost(next)
	n.share.host.follower.catchUp()
	return 0
}

// moveTo changes a carrier that is open only for reading, and so has only shared locks, for one that can have any.
func (t *lockTable) moveTo(f *file) syscall.Errno {
	for _, holder := range t.holders {
		for _, l := range holder.locks {
			if _, _, errno := t.ask(f, l, false); errno != 0 {
				t.unlockAll(f)
				return errno
			}
		}
	}
	t.unlockAll(t.host.carrier)
	t.setHost(hostLock{carrier: f, epoch: t.host.epoch})
	return 0
}

func (t *lockTable) unlockAll(f *file) {
	_, _, _ = t.ask(f, lockset.Whole(lockset.Unlocked), false) // It fails only if they have ended with fsd.
}

func (t *lockTable) setHost(next hostLock) {
	old := t.host.carrier
	t.host = next
	t.node.share.host.held.set(t, next.carrier != nil, next.epoch)
	if next.carrier != nil {
		next.carrier.retain()
	}
	if old != nil {
		_ = old.Release(context.Background()) // It never fails.
	}
}

// empties reports whether a request leaves the table with no lock.
func (t *lockTable) empties(request lockRequest) bool {
	return len(t.holders) == 1 && t.holders[request.owner] != nil && len(t.heldBy(request.owner).With(request.Lock)) == 0
}

// endsWriting reports whether a request has the host give up an exclusive lock, or some of one.
func (t *lockTable) endsWriting(request lockRequest) bool {
	if t.host.carrier == nil || request.Type == lockset.Exclusive {
		return false
	} else if t.host.whole {
		return t.empties(request)
	}
	_, wasExclusive := t.heldBy(request.owner).Conflict(lockset.Lock{Type: lockset.Shared, Start: request.Start, End: request.End})
	return wasExclusive
}

// unlockOnHost gives up the bytes that no other owner has locked.
func (t *lockTable) unlockOnHost(request lockRequest) {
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
	unused := lockset.Set{{Type: lockset.Shared, Start: request.Start, End: request.End}}
	for owner, holder := range t.holders {
		if owner == request.owner {
			continue
		}
		for _, l := range holder.locks {
			unused = unused.With(lockset.Lock{Start: l.Start, End: l.End})
		}
	}
	for _, l := range unused {
		// If it fails, fsd has died, or has no room to split a range. The host then holds too much until the table is empty.
		_, _, _ = t.ask(t.host.carrier, lockset.Lock{Start: l.Start, End: l.End}, false)
	}
}
