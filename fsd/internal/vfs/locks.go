package vfs

import (
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/lockset"
)

// SharesLocks reports whether the guest's locks in the share are the host's too. They are not where the guest cannot
// write the host's files, since it must not hold up those who do.
func (s *Share) SharesLocks() bool { return s.Writable && s.Layer == nil }

func (h *Handle) checkLock(l lockset.Lock) error {
	if !h.Node.Share.SharesLocks() {
		return unix.ENOLCK
	}
	if !l.Valid() || h.Node.Kind != tree.File {
		return unix.EINVAL
	}
	return nil
}

// Flock locks or unlocks the whole file, and never waits.
func (h *Handle) Flock(l lockset.Lock) error {
	if err := h.checkLock(l); err != nil {
		return err
	}
	return tree.Flock(h.FD, l.Type)
}

// TestRange returns a lock that stands in l's way, or one that is Unlocked.
func (h *Handle) TestRange(l lockset.Lock) (lockset.Lock, error) {
	if err := h.checkLock(l); err != nil {
		return lockset.Lock{}, err
	}
	return tree.TestRange(h.FD, l)
}

// LockRange locks or unlocks some bytes, and never waits. The lock is the kernel's, and ends with the descriptor.
func (fs *FS) LockRange(h *Handle, l lockset.Lock) error {
	if err := h.checkLock(l); err != nil {
		return err
	}
	return fs.lockedRanges.Lock(h.FD, l, fs.Limits.LockedRanges)
}

// LockedRanges returns how many ranges count against Limits.LockedRanges.
func (fs *FS) LockedRanges() int { return fs.lockedRanges.Count() }
