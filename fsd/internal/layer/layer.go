// Package layer stores a guest's changes to a share in review or tmp mode, or those that a writable share holds back.
// The guest names every path in it.
//
// A layer is a directory with these in it:
//
//	top/      The upper directory: what the guest has made or changed. It lies over the host's directory.
//	marks/    A record for each path at which the guest has changed or removed the host's file. The record holds the
//	          base of the change, which is the version that the guest worked from. A path that is marked and is not in
//	          the upper directory has been deleted, so the mark is also the whiteout.
//	read/     A record of the version that the guest last read of each of the host's files.
//	scratch/  Files on their way into the others.
package layer

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
	"quoll/schemas/fsdjob"
)

// A Layer holds a guest's changes to one share until they are applied.
type Layer struct {
	// Dir is the layer's own directory. Its entries change only when SignalChange is called.
	Dir int
	// Upper is the directory of the files that the guest has made or changed.
	Upper int

	// Temporary is set if the changes will never be applied, so that no base's text is kept.
	Temporary bool

	marks   int
	scratch tree.Entry

	// isUnmarked is set only by NoteSignal.
	isUnmarked bool

	reads         int
	readBytes     int64 // the size of all the records in reads, once readsMeasured is set
	readsMeasured bool
}

// Open opens the layer in dir, and makes what it lacks. user names this process's scratch file, and must differ
// between processes that have the layer open at one time.
func Open(dir int, user string) (*Layer, error) {
	l := &Layer{Dir: dir, scratch: tree.Entry{Name: user}}
	subdirs := map[string]*int{"top": &l.Upper, "marks": &l.marks, "read": &l.reads, "scratch": &l.scratch.Dir}
	for name, field := range subdirs {
		subdir := tree.Entry{Dir: dir, Name: name}
		if !subdir.Exists() {
			_ = unix.Mkdirat(dir, name, 0o755) // If it is still missing, opening it fails.
		}
		fd, err := subdir.OpenDirToRead()
		if err != nil {
			return nil, fmt.Errorf("opening the changes: %w", err)
		}
		*field = fd
	}
	return l, nil
}

// Close closes what Open opened. Dir stays open.
func (l *Layer) Close() { tree.Close(l.Upper, l.marks, l.reads, l.scratch.Dir) }

// SignalChange tells the guest's fsd, which watches Dir if it runs, that the layer has changed under it.
func (l *Layer) SignalChange() error {
	signal := tree.Entry{Dir: l.Dir, Name: "changed"}
	_ = signal.Remove(tree.File) // It may not exist. If it stays, creating it fails.
	file, err := signal.Create(0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// NoteSignal is for the guest's fsd, when it begins to watch Dir and after each SignalChange. In between, it then
// need not look for marks in a layer that has none.
func (l *Layer) NoteSignal() { l.isUnmarked = !l.HasMarks() }

// Marked reports whether the guest has changed or removed the host's file at a path.
func (l *Layer) Marked(path []string) bool {
	return !l.isUnmarked && recordEntry(l.marks, path).Exists()
}

// Mark records that the guest has changed or removed the host's file at a path, starting from base.
func (l *Layer) Mark(path []string, base Version) error {
	if l.Temporary {
		base.IsText = false
	}
	l.isUnmarked = false
	return l.writeRecord(l.marks, path, base)
}

// Unmark removes a path's mark, if it has one.
func (l *Layer) Unmark(path []string) error {
	if l.isUnmarked {
		return nil
	}
	return removeRecord(l.marks, path)
}

// Base returns the version in a path's mark. It is zero if the mark is missing or damaged, which makes a change there
// a conflict.
func (l *Layer) Base(path []string) Version {
	_, base := readRecord(recordEntry(l.marks, path), withText)
	return base
}

// EachMark visits every marked path. It skips marks that are damaged.
func (l *Layer) EachMark(visit func(path []string) error) error {
	return tree.Each(l.marks, func(e tree.Entry) error {
		path, _ := readRecord(e, withoutText)
		if path == nil {
			return nil
		}
		return visit(path)
	})
}

// CopyUpDir makes an upper directory for one of the host's. Its owner can always write it, so that its files can
// follow.
func (l *Layer) CopyUpDir(path []string, host *tree.Stat, upper tree.Entry) error {
	mode := modeOf(host) | unix.S_IRWXU
	if err := unix.Mkdirat(upper.Dir, upper.Name, tree.Permissions(mode)); err != nil {
		return err
	}
	return l.Mark(path, Version{State: fsdjob.State{Mode: mode}})
}

// BeforeChmod makes the host's own mode the base of a directory, unless the base differs from it by more than the
// bits that CopyUpDir added.
func (l *Layer) BeforeChmod(path []string, host *tree.Stat) error {
	hostMode := modeOf(host)
	baseMode := l.Base(path).Mode
	if host.Kind() != tree.Dir || baseMode == hostMode {
		return nil
	}
	if baseMode != 0 && baseMode != hostMode|unix.S_IRWXU {
		return nil
	}
	return l.Mark(path, Version{State: fsdjob.State{Mode: hostMode}})
}

// CopyUp copies the host's file at a path into the upper directory, whole or not at all.
func (l *Layer) CopyUp(path []string, host, upper tree.Entry) error {
	l.clearScratch() // A crash may have left it.
	base, err := l.copyThroughScratch(host, upper)
	if err != nil {
		l.clearScratch() // It may have filled the disk.
		return err
	}
	// The mark comes last, or a crash would make it a deletion.
	if err := l.Mark(path, base); err != nil {
		_ = upper.Remove(base.Kind()) // If the copy stays, a change to it is a conflict.
		return err
	}
	recorded, lastRead := readRecord(recordEntry(l.reads, path), withoutText)
	if recorded != nil && lastRead.sameContents(base) {
		return l.ForgetRead(path)
	}
	return nil
}

func (l *Layer) copyThroughScratch(host, upper tree.Entry) (Version, error) {
	copied, err := Copy(host, l.scratch)
	if err != nil {
		return Version{}, err
	}
	err = l.scratch.Rename(upper, files.Rename_keep)
	if errors.Is(err, unix.EINVAL) && !upper.Exists() {
		// NFS takes no flags in a rename. Nobody else adds to the layer meanwhile.
		err = l.scratch.Rename(upper, files.Rename_replace)
	}
	return copied, err
}

// Scratch returns an entry that nothing has, and that the next change to the layer may take back.
func (l *Layer) Scratch() tree.Entry {
	l.clearScratch()
	return l.scratch
}

// HasMarks reports whether any path may be marked.
func (l *Layer) HasMarks() bool {
	return tree.Each(l.marks, func(tree.Entry) error { return unix.ENOTEMPTY }) != nil
}

// MoveMark makes the mark of one path that of another.
func (l *Layer) MoveMark(from, to []string) error {
	if err := l.Mark(to, l.Base(from)); err != nil {
		return err
	}
	return l.Unmark(from)
}

// OpenUpperDir opens a directory in the upper one, and makes those on its path that are missing.
func (l *Layer) OpenUpperDir(path []string) (int, error) {
	dir, err := tree.Entry{Dir: l.Upper, Name: "."}.OpenDir()
	for _, name := range path {
		if err != nil {
			break
		}
		parent := dir
		_ = unix.Mkdirat(parent, name, 0o755) // It may exist. If it is still missing, opening it fails.
		dir, err = tree.Entry{Dir: parent, Name: name}.OpenDir()
		tree.Close(parent)
	}
	return dir, err
}

func (l *Layer) clearScratch() {
	_ = l.scratch.Remove(tree.File) // It is usually absent. If it stays, the next attempt to create it fails.
}

// Chmod sets the mode of an upper directory.
func Chmod(dir tree.Entry, mode uint32) error {
	fd, err := dir.OpenDirToRead()
	if err != nil {
		return err
	}
	defer tree.Close(fd)
	return unix.Fchmod(fd, tree.Permissions(mode))
}

// Remove removes an entry from an upper directory, even if the guest has made that directory read-only.
func Remove(e tree.Entry, kind uint32) error {
	if err := e.Remove(kind); !errors.Is(err, unix.EACCES) {
		return err
	}
	parent := tree.Entry{Dir: e.Dir, Name: "."}
	stat, err := parent.Stat()
	if err != nil {
		return err
	}
	if err := Chmod(parent, stat.FullMode()|unix.S_IRWXU); err != nil {
		return err
	}
	removeErr := e.Remove(kind)
	restoreErr := Chmod(parent, stat.FullMode())
	return errors.Join(removeErr, restoreErr)
}
