// Package absent keeps track of the names that a share's directories do not have: those that the guest's kernel has
// cached as absent, and those that are known to be from a complete listing. It distrusts nobody.
package absent

import (
	"hash/maphash"
	"sync"

	"quoll/internal/policy/paths"
)

// These bound what one share keeps. Past the first, the kernel does not cache a name. Past the second, fsd is asked.
const (
	maxCached = 1 << 17
	maxListed = 1 << 18
)

// A Table guards and counts the Names of one share.
type Table struct {
	mu             sync.Mutex
	cached, listed int
}

// Names are those of one directory.
type Names struct {
	// cached are the names that the kernel may have as absent.
	cached map[string]bool

	// listed, unless it is nil, has the hash of every name that may be there, while the count of notices is listedAt.
	listed   map[uint32]bool
	listedAt uint64
}

var seed = maphash.MakeSeed()

// hash gives one value to all the spellings that a host may take for one name.
func hash(name string) uint32 { return uint32(maphash.String(seed, paths.Fold(name))) }

// Cache reports whether the kernel may remember for long that a name is absent. It must then be told if changes have
// been missed, so the name is kept.
func (t *Table) Cache(n *Names, name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cached >= maxCached {
		return false
	}
	if n.cached == nil {
		n.cached = map[string]bool{}
	}
	if !n.cached[name] {
		n.cached[name] = true
		t.cached++
	}
	return true
}

// NotePresent must follow the making or finding of a name.
func (t *Table) NotePresent(n *Names, name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n.cached[name] {
		delete(n.cached, name)
		t.cached--
	}
	if n.listed == nil {
		return
	}
	if t.listed >= maxListed {
		t.dropListed(n)
	} else if key := hash(name); !n.listed[key] {
		n.listed[key] = true
		t.listed++
	}
}

// NoteListed records all the names that a directory had when so many notices had come.
func (t *Table) NoteListed(n *Names, names []string, notices uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropListed(n)
	if t.listed+len(names) >= maxListed {
		return
	}
	n.listed, n.listedAt = make(map[uint32]bool, len(names)), notices
	for _, name := range names {
		n.listed[hash(name)] = true
	}
	t.listed += len(n.listed)
}

// IsUnlisted reports whether a complete listing lacks a name, and no notice has come since.
func (t *Table) IsUnlisted(n *Names, name string, notices uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n.listedAt != notices {
		t.dropListed(n)
	}
	return n.listed != nil && !n.listed[hash(name)]
}

func (t *Table) dropListed(n *Names) {
	t.listed -= len(n.listed)
	n.listed = nil
}

// Take returns the names that the kernel may have cached as absent, and forgets all of a directory.
func (t *Table) Take(n *Names) map[string]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropListed(n)
	names := n.cached
	n.cached = nil
	t.cached -= len(names)
	return names
}
