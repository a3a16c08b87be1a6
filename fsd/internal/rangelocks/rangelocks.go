// Package rangelocks takes byte-range locks for a guest, and bounds how many of them the host's kernel has to keep. It
// distrusts the guest.
package rangelocks

import (
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/lockset"
)

// A Table mirrors the kernel's locks, so that they can be counted. The zero Table has none.
type Table struct {
	// byFD goes by descriptor, since two handles can share one.
	byFD  map[int]lockset.Set
	count int
}

// Lock locks or unlocks some bytes, and never waits. It fails with ENOLCK if more than limit ranges would be locked.
func (t *Table) Lock(fd int, l lockset.Lock, limit int) error {
	before := t.byFD[fd]
	after := before.With(l)
	count := t.count - len(before) + len(after)
	if count > limit {
		return unix.ENOLCK
	}
	if err := tree.LockRange(fd, l); err != nil {
		return err
	}
	if t.byFD == nil {
		t.byFD = map[int]lockset.Set{}
	}
	t.byFD[fd] = after
	t.count = count
	return nil
}

// Count returns how many ranges are locked.
func (t *Table) Count() int { return t.count }

// Forget is for a descriptor that is being closed.
func (t *Table) Forget(fd int) {
	t.count -= len(t.byFD[fd])
	delete(t.byFD, fd)
}
