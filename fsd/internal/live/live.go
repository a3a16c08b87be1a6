// Package live makes a guest's changes to a share whose directory takes them at once. It records each in the share's
// history. One that package protect keeps from the host goes to the share's layer instead, where it is held until the
// user applies it. In any other share, each method is that of package vfs.
//
// It distrusts the guest. Only vfs changes the host's files, so nothing here can skip a check, but for the removal of
// a file that the guest could remove anyway.
package live

import (
	"bytes"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/internal/policy/paths"
)

// An FS is a vfs.FS whose changes are recorded, and may be held.
type FS struct {
	*vfs.FS

	// MayHold says whether the current request's changes may be held.
	MayHold bool

	// OnHold is called with the reason for each change that is held.
	OnHold func(*vfs.Share, *protect.Refusal)

	// These are for the end of the request: the names that it has tracked, and the directories in which it has
	// held or dropped something.
	tracked []*history.Name
	touched []touchedDir
}

type touchedDir struct {
	share *vfs.Share
	path  []string
}

// BeginRequest must come before each request that may change a share.
func (fs *FS) BeginRequest(mayHold bool) {
	fs.MayHold = mayHold
	for _, root := range fs.Roots {
		root.Share.History.Refresh()
	}
}

// EndRequest must follow each request.
func (fs *FS) EndRequest() {
	for _, name := range fs.tracked {
		name.Done()
	}
	for _, dir := range fs.touched {
		dropPlaceholders(dir.share, dir.path)
	}
	fs.tracked = nil
	fs.touched = nil
	fs.FS.EndRequest()
}

// A place is a name in a directory, and what the guest finds there.
type place struct {
	dir   *vfs.Dir
	name  string
	entry tree.Entry
	stat  *tree.Stat // nil for nothing

	record *history.Name
}

func (p place) path() []string { return p.dir.PathOf(p.name) }
func (p place) isHeld() bool   { return p.stat != nil && p.entry.Dir == p.dir.Held }
func (p place) isDir() bool    { return p.stat != nil && p.stat.Kind() == tree.Dir }

// look finds what has a name, and tracks it.
func (fs *FS) look(d *vfs.Dir, name string) (place, error) {
	e, stat, err := d.Find(name)
	if errors.Is(err, unix.ENOENT) {
		stat = nil
	} else if err != nil {
		return place{}, err
	}
	p := place{dir: d, name: name, entry: e, stat: stat}
	p.record, err = fs.track(d.Share, p.path(), stat)
	return p, err
}

func (fs *FS) track(share *vfs.Share, path []string, stat *tree.Stat) (*history.Name, error) {
	name, err := share.History.Track(path, stat)
	if err != nil {
		return nil, refuseUnrecorded(path, err)
	}
	fs.tracked = append(fs.tracked, name)
	return name, nil
}

func refuseUnrecorded(path []string, cause error) error {
	refusal := &protect.Refusal{Path: strings.Join(path, "/"), Reason: paths.ReasonUndoFull, Errno: unix.ENOSPC}
	if !errors.Is(cause, history.ErrFull) {
		refusal.Reason = paths.ReasonUndoUnreadable
		refusal.Errno = unix.EACCES
	}
	return refusal
}

// keep must come before what is at p loses its name or its contents.
func (p place) keep() error {
	if !p.record.Lacks(history.Everything) {
		return nil
	}
	if p.stat.Kind() == tree.Symlink {
		target, err := p.entry.ReadLink()
		if err != nil {
			return err
		}
		return keep(p.record, p.path(), LinkText(target), history.Everything)
	}
	fd, stat, err := p.entry.OpenRegularFD()
	if err != nil {
		return refuseUnrecorded(p.path(), err)
	}
	defer p.dir.Share.Trail.CloseLater(fd, stat)
	return keep(p.record, p.path(), tree.Reader(fd), history.Everything)
}

func keep(record *history.Name, path []string, source history.Source, r history.Range) error {
	err := record.Keep(source, r)
	//guard:undo-is-never-evicted false
	if err != nil {
		return refuseUnrecorded(path, err)
	}
	return nil
}

// Keep puts all of what has a name in the history, as if it were about to be removed.
func (fs *FS) Keep(d *vfs.Dir, name string) error {
	p, err := fs.look(d, name)
	if err != nil {
		return err
	}
	return p.keep()
}

// noteCreated records what has just been made at p.
func (p place) noteCreated() {
	if _, stat, err := p.dir.Find(p.name); err == nil {
		p.record.Created(stat)
	}
}

// LinkText is the contents of a symlink, as a history.Source.
type LinkText []byte

// ReadAt is that of io.ReaderAt.
func (t LinkText) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(t).ReadAt(p, offset)
}

// NextData finds no hole.
func (t LinkText) NextData(offset int64) (int64, bool) { return offset, offset < int64(len(t)) }
