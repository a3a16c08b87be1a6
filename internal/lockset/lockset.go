// Package lockset keeps account of one owner's byte-range locks on a file, as a kernel does. A lock that
// comes from a guest must pass Valid first.
package lockset

import "math"

// A Type is how a range is locked. The values are those of files.capnp's LockType.
type Type uint16

// The types of lock.
const (
	Unlocked Type = iota
	Shared
	Exclusive
)

// MaxOffset is the end of a lock that reaches past the end of any file.
const MaxOffset = math.MaxInt64

// A Lock covers the bytes from Start to End, both included.
type Lock struct {
	Type       Type
	Start, End uint64
}

// Whole returns a lock on all of a file.
func Whole(t Type) Lock { return Lock{t, 0, MaxOffset} }

// Valid reports whether a kernel could hold the lock. The other functions take only such locks.
func (l Lock) Valid() bool { return l.Type <= Exclusive && l.Start <= l.End && l.End <= MaxOffset }

// A Set is in order. Its locks do not overlap, and two of one type do not touch.
type Set []Lock

// With returns the set after l has replaced whatever it covers. It leaves s as it is.
func (s Set) With(l Lock) Set {
	result := make(Set, 0, len(s)+2)
	for _, old := range s {
		if old.Start < l.Start {
			result = result.extend(Lock{old.Type, old.Start, min(old.End, l.Start-1)})
		}
	}
	if l.Type != Unlocked {
		result = result.extend(l)
	}
	for _, old := range s {
		if old.End > l.End {
			result = result.extend(Lock{old.Type, max(old.Start, l.End+1), old.End})
		}
	}
	return result
}

// extend adds a lock that lies after all the others.
func (s Set) extend(l Lock) Set {
	if last := len(s) - 1; last >= 0 && s[last].Type == l.Type && s[last].End+1 == l.Start {
		s[last].End = l.End
		return s
	}
	return append(s, l)
}

// Conflict returns the first lock that keeps another owner from taking l.
func (s Set) Conflict(l Lock) (Lock, bool) {
	for _, held := range s {
		overlaps := held.Start <= l.End && l.Start <= held.End
		if overlaps && l.Type != Unlocked && (held.Type == Exclusive || l.Type == Exclusive) {
			return held, true
		}
	}
	return Lock{}, false
}
