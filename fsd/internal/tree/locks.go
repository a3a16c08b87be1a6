package tree

import (
	"golang.org/x/sys/unix"

	"quoll/internal/lockset"
)

// These locks belong to the open file and not to the process. None of the calls waits: a conflict is EAGAIN.

var (
	flockTypes = [...]int{
		lockset.Unlocked:  unix.LOCK_UN,
		lockset.Shared:    unix.LOCK_SH,
		lockset.Exclusive: unix.LOCK_EX,
	}
	rangeTypes = [...]int16{
		lockset.Unlocked:  unix.F_UNLCK,
		lockset.Shared:    unix.F_RDLCK,
		lockset.Exclusive: unix.F_WRLCK,
	}
)

// Flock locks or unlocks a whole file.
func Flock(fd int, t lockset.Type) error { return unix.Flock(fd, flockTypes[t]|unix.LOCK_NB) }

// LockRange locks or unlocks some bytes of a file.
func LockRange(fd int, l lockset.Lock) error {
	return unix.FcntlFlock(uintptr(fd), setOpenFileLock, kernelLock(l))
}

// TestRange returns a lock that stands in l's way, or one that is Unlocked.
func TestRange(fd int, l lockset.Lock) (lockset.Lock, error) {
	found := kernelLock(l)
	if err := unix.FcntlFlock(uintptr(fd), getOpenFileLock, found); err != nil || found.Type == unix.F_UNLCK {
		return lockset.Lock{}, err
	}
	held := lockset.Lock{Type: lockset.Shared, Start: uint64(found.Start), End: lockset.MaxOffset}
	if found.Type == unix.F_WRLCK {
		held.Type = lockset.Exclusive
	}
	if found.Len > 0 {
		held.End = uint64(found.Start + found.Len - 1)
	}
	return held, nil
}

func kernelLock(l lockset.Lock) *unix.Flock_t {
	converted := &unix.Flock_t{Type: rangeTypes[l.Type], Start: int64(l.Start)}
	if l.End != lockset.MaxOffset {
		converted.Len = int64(l.End - l.Start + 1)
	}
	return converted
}
