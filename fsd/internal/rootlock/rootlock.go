// Package rootlock lets the fsds of several VMs that write one directory make their changes one at a time, so that
// what one has checked still holds when it acts. It keeps two hostile guests from racing a check together.
//
// The fsds have nothing in common but the directory, so they use byte-range locks on it. A directory can be opened
// only for reading, and so be locked only for reading. Such a lock stands in nobody's way, and serves as a flag that
// others can see. It ends with the process that holds it.
package rootlock

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/lockset"
	"quoll/internal/sharelock"
)

const (
	// timeout bounds the wait for another fsd, which may be suspended. Past it, the request fails with EBUSY.
	timeout = 30 * time.Second

	maxBackoff = 500 * time.Microsecond
)

func setFlag(fd int, offset uint64, t lockset.Type) error {
	return tree.LockRange(fd, lockset.Lock{Type: t, Start: offset, End: offset})
}

func setByOthers(fd int, offset uint64) (bool, error) {
	found, err := tree.TestRange(fd, lockset.Lock{Type: lockset.Exclusive, Start: offset, End: offset})
	return found.Type != lockset.Unlocked, err
}

// Mark shows that a directory is the root of a writable share, for as long as its descriptor is open.
func Mark(dir int) error { return setFlag(dir, sharelock.RootByte, lockset.Shared) }

// openRoot returns a new descriptor of the directory if it is marked, and otherwise tree.NoFD.
func openRoot(dir int) (int, error) {
	fd, err := tree.Entry{Dir: dir, Name: "."}.OpenDirToRead()
	if errors.Is(err, unix.EACCES) {
		return tree.NoFD, nil // It has no mark, since no guest can make a marked directory unreadable.
	}
	if err != nil {
		return tree.NoFD, err
	}
	marked, err := setByOthers(fd, sharelock.RootByte)
	if !marked {
		tree.Close(fd)
		return tree.NoFD, err
	}
	return fd, nil
}

// IsRoot reports whether any VM has the directory as a writable share.
func IsRoot(dir int) (bool, error) {
	fd, err := openRoot(dir)
	tree.Close(fd)
	return fd != tree.NoFD, err
}

type heldLock struct {
	fd int
	id tree.FileID
}

// Held is the set of locks that the current request has taken.
type Held struct {
	locks []heldLock

	// own has a descriptor of this fsd's share that no other process has, so that its flag ends with this one.
	own      *heldLock
	holdsOwn bool
}

// OpenOwn opens the descriptor that LockOwn uses, unless that is open.
func (h *Held) OpenOwn(root int) error {
	if h.own != nil {
		return nil
	}
	fd, err := tree.Entry{Dir: root, Name: "."}.OpenDirToRead()
	if err != nil {
		return err
	}
	stat, err := tree.Fstat(fd)
	if err != nil {
		tree.Close(fd)
		return err
	}
	h.own = &heldLock{fd, stat.ID()}
	return nil
}

// LockOwn is LockIfRoot for the descriptor that this fsd has marked.
func (h *Held) LockOwn(root int) error {
	if err := h.OpenOwn(root); err != nil {
		return err
	}
	if h.holdsOwn {
		return nil
	}
	h.holdsOwn = true // Even a failure may leave the flag up.
	err := acquire(h.own.fd)
	if err != nil {
		h.Release()
	}
	return err
}

// LockIfRoot locks a directory if it is the root of a share. It must be called before a change in or under the
// directory is checked. The caller goes from its own root downwards, so two fsds always meet at one directory first
// and cannot deadlock.
func (h *Held) LockIfRoot(dir int) error {
	// This fails unless the directory is open for reading.
	if marked, err := setByOthers(dir, sharelock.RootByte); err == nil && !marked {
		return nil
	}
	fd, err := openRoot(dir)
	if fd == tree.NoFD {
		return err
	}
	stat, err := tree.Fstat(fd)
	if err != nil || h.holds(stat.ID()) {
		tree.Close(fd)
		return err
	}
	if err := acquire(fd); err != nil {
		tree.Close(fd)
		return err
	}
	h.locks = append(h.locks, heldLock{fd, stat.ID()})
	return nil
}

func (h *Held) holds(id tree.FileID) bool {
	return h.holdsOwn && h.own.id == id || slices.ContainsFunc(h.locks, func(l heldLock) bool { return l.id == id })
}

// acquire raises its flag and then looks for another's. Of two that try at once, at least one sees the other and
// backs off.
func acquire(fd int) error {
	deadline := time.Now().Add(timeout)
	for time.Now().Before(deadline) {
		if err := setFlag(fd, sharelock.BusyByte, lockset.Shared); err != nil {
			return err
		}
		contended, err := setByOthers(fd, sharelock.BusyByte)
		if err != nil {
			return err
		}
		//guard:taking-turns true
		if !contended {
			return nil
		}
		if err := setFlag(fd, sharelock.BusyByte, lockset.Unlocked); err != nil {
			return err
		}
		time.Sleep(rand.N(maxBackoff))
	}
	return unix.EBUSY
}

// Release ends all the locks.
func (h *Held) Release() {
	for _, l := range h.locks {
		tree.Close(l.fd)
	}
	h.locks = h.locks[:0]
	if h.holdsOwn && setFlag(h.own.fd, sharelock.BusyByte, lockset.Unlocked) != nil {
		tree.Close(h.own.fd)
		h.own = nil
	}
	h.holdsOwn = false
}
