package privatedir

import (
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A Place is where one of the host's directories is. It remembers enough to tell at once that most names in it are not
// private. A directory that has moved needs a new Place.
type Place struct {
	dir       *Dir
	parent    *Place
	path      []string
	isCovered bool

	// bareAt is one more than the Dir's placeholderChanges when there was found to be no placeholder here.
	bareAt atomic.Uint64
}

// RootPlace returns the Place of the share's root.
func (d *Dir) RootPlace() *Place { return &Place{dir: d, isCovered: d.private.Cover(nil)} }

// Child returns the Place of a directory in p. That is known, which may be nil, if it is still right.
func (p *Place) Child(name string, known *Place) *Place {
	if known != nil && known.parent == p && known.path[len(p.path)] == name {
		return known
	}
	path := p.pathOf(name)
	return &Place{dir: p.dir, parent: p, path: path, isCovered: p.dir.private.Cover(path)}
}

func (p *Place) pathOf(name string) []string { return append(slices.Clip(p.path), name) }

// MatchesPatterns reports whether the settings make a name in the directory private.
func (p *Place) MatchesPatterns(name string) bool {
	return (p.isCovered || p.dir.private.MayEndIn(name)) && p.dir.MatchesPatterns(p.pathOf(name))
}

// IsPrivate reports whether a name in the directory is on the guest's disk, or would be made there.
func (p *Place) IsPrivate(name string) bool {
	if p.IsBare() {
		return p.MatchesPatterns(name)
	}
	return p.dir.IsPrivate(p.pathOf(name))
}

// IsBare reports whether the guest's disk has nothing in the directory, or anywhere under it.
func (p *Place) IsBare() bool {
	now := p.dir.placeholderChanges.Load() + 1
	if p.bareAt.Load() == now || !p.dir.Exists() {
		return true
	}
	isBare := p.parent != nil && p.parent.IsBare() ||
		errors.Is(unix.Access(p.dir.OnDisk(p.path), unix.F_OK), unix.ENOENT)
	if isBare {
		p.bareAt.Store(now)
	}
	return isBare
}
