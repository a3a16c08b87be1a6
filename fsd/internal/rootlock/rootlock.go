// Package rootlock lets the fsds of several VMs that write one folder make their changes one at a time,
// so that what one has checked still holds when it acts.
//
// They have nothing in common but the folder, so they use byte-range locks on it. A folder can only be opened for
// reading, and so only be locked for reading: such a lock stands in nobody's way, and serves as a flag that others
// can see. It ends with the process that holds it.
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
	// timeout bounds the wait for another fsd, which may be suspended. Past it, EBUSY.
	timeout = 30 * time.Second

	maxBackoff = 500 * time.Microsecond
)

func set(fd int, offset uint64, t lockset.Type) error {
	return tree.LockRange(fd, lockset.Lock{Type: t, Start: offset, End: offset})
}

func setByOthers(fd int, offset uint64) (bool, error) {
	found, err := tree.TestRange(fd, lockset.Lock{Type: lockset.Exclusive, Start: offset, End: offset})
	return found.Type != lockset.Unlocked, err
}

// Mark shows that a folder is the root of a writable share, for as long as its descriptor is open.
func Mark(folder int) error { return set(folder, sharelock.RootByte, lockset.Shared) }

// openRoot returns a new descriptor of the folder if it is marked, and otherwise tree.None.
// A folder that cannot be read has no mark, since no guest can make a marked one so.
func openRoot(folder int) (int, error) {
	fd, err := tree.Entry{Folder: folder, Name: "."}.Open(unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.EACCES) {
		return tree.None, nil
	}
	if err != nil {
		return tree.None, err
	}
	marked, err := setByOthers(fd, sharelock.RootByte)
	if !marked {
		tree.Close(fd)
		return tree.None, err
	}
	return fd, nil
}

// IsRoot reports whether any VM has the folder as a writable share.
func IsRoot(folder int) (bool, error) {
	fd, err := openRoot(folder)
	tree.Close(fd)
	return fd != tree.None, err
}

type heldLock struct {
	fd int
	id tree.FileID
}

// Held is the locks of the request in hand.
type Held struct{ locks []heldLock }

// Enter comes before a change in or under a folder is judged. If the folder is a share's root, it locks that.
// The caller goes from its own root downwards, so two fsds always meet at one folder first and cannot deadlock.
func (h *Held) Enter(folder int) error {
	fd, err := openRoot(folder)
	if fd == tree.None {
		return err
	}
	stat, err := tree.Describe(fd)
	if err != nil || slices.ContainsFunc(h.locks, func(l heldLock) bool { return l.id == stat.ID() }) {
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

// acquire raises its flag and then looks for another's. Of two that try at once, at least one sees the other and backs off.
func acquire(fd int) error {
	deadline := time.Now().Add(timeout)
	for time.Now().Before(deadline) {
		if err := set(fd, sharelock.BusyByte, lockset.Shared); err != nil {
			return err
		}
		contended, err := setByOthers(fd, sharelock.BusyByte)
		if err != nil || !contended {
			return err
		}
		if err := set(fd, sharelock.BusyByte, lockset.Unlocked); err != nil {
			return err
		}
		time.Sleep(rand.N(maxBackoff))
	}
	return unix.EBUSY
}

// Release ends the request's locks.
func (h *Held) Release() {
	for _, l := range h.locks {
		tree.Close(l.fd)
	}
	h.locks = h.locks[:0]
}
