// Package layer is where a share in review or tmp mode keeps the guest's changes.
//
// The folder "top" holds what the guest has made or changed, and lies over the host's folder. A mark
// for a path says that the guest has changed or removed the host's file there, and holds the base of
// that change: the version that the guest worked from. So a path that is marked and not in top has been
// deleted. The guest names every path.
package layer

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
	"quoll/schemas/job"
)

// A Layer is open.
type Layer struct {
	// Folder holds the others. Its own entries change only if somebody other than the guest's fsd has changed the layer.
	Folder int
	Top    int

	// Temporary is set if the changes will never be applied, so that no base's text is kept.
	Temporary bool

	marks   int
	scratch tree.Entry

	reads         int
	readBytes     int64
	readsMeasured bool
}

// Open opens the layer in a folder, making what it lacks. Those who use it at one time have different names.
func Open(folder int, user string) (*Layer, error) {
	l := &Layer{Folder: folder, scratch: tree.Entry{Name: user}}
	for name, fd := range map[string]*int{"top": &l.Top, "marks": &l.marks, "read": &l.reads, "scratch": &l.scratch.Folder} {
		_ = unix.Mkdirat(folder, name, 0o755) // If not, it cannot be opened.
		var err error
		if *fd, err = (tree.Entry{Folder: folder, Name: name}).Open(unix.O_RDONLY|unix.O_DIRECTORY, 0); err != nil {
			return nil, fmt.Errorf("opening the changes: %w", err)
		}
	}
	return l, nil
}

// Close leaves Folder open.
func (l *Layer) Close() { tree.Close(l.Top, l.marks, l.reads, l.scratch.Folder) }

// Announce tells the guest's fsd, if it runs, that the layer has changed under it.
func (l *Layer) Announce() error {
	sign := tree.Entry{Folder: l.Folder, Name: "changed"}
	_ = sign.Remove(tree.File)
	file, err := sign.Create(0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// Marked reports whether a path has a mark.
func (l *Layer) Marked(path []string) bool { return recordOf(l.marks, path).Exists() }

// Mark sets a path's mark.
func (l *Layer) Mark(path []string, base Version) error {
	base.IsText = base.IsText && !l.Temporary
	return l.writeRecord(l.marks, path, base)
}

// Unmark removes a path's mark, if it has one.
func (l *Layer) Unmark(path []string) error { return removeRecord(l.marks, path) }

// Base returns what a path's mark says. It is zero if there is none, or if that is damaged: a change there is then a conflict.
func (l *Layer) Base(path []string) Version {
	_, base := readRecord(recordOf(l.marks, path), true)
	return base
}

// EachMark visits every marked path.
func (l *Layer) EachMark(visit func(path []string) error) error {
	return tree.Each(l.marks, func(e tree.Entry) error {
		if path, _ := readRecord(e, false); path != nil {
			return visit(path)
		}
		return nil
	})
}

// CopyUpFolder makes a folder in top for one of the host's. Its owner can always write it, so that its files can follow.
func (l *Layer) CopyUpFolder(path []string, host *tree.Stat, top tree.Entry) error {
	mode := modeOf(host) | unix.S_IRWXU
	if err := unix.Mkdirat(top.Folder, top.Name, tree.Permissions(mode)); err != nil {
		return err
	}
	return l.Mark(path, Version{State: job.State{Mode: mode}})
}

// BeforeChmod makes the base of a folder the host's own mode, if the layer's only differs by what CopyUpFolder has added.
func (l *Layer) BeforeChmod(path []string, host *tree.Stat) error {
	mode, base := modeOf(host), l.Base(path).Mode
	if host.Kind() != tree.Folder || base == mode || base != 0 && base != mode|unix.S_IRWXU {
		return nil
	}
	return l.Mark(path, Version{State: job.State{Mode: mode}})
}

// CopyUp copies the host's file at a path into top, whole or not at all.
func (l *Layer) CopyUp(path []string, host, top tree.Entry) error {
	_ = l.scratch.Remove(tree.File) // Left by a crash, if it is there.
	base, err := Copy(host, l.scratch)
	if err == nil {
		err = l.scratch.MoveTo(top, files.Rename_keep)
		if errors.Is(err, unix.EINVAL) && !top.Exists() {
			err = l.scratch.MoveTo(top, files.Rename_replace) // NFS takes no flags. Nobody else adds to the layer meanwhile.
		}
	}
	if err != nil {
		_ = l.scratch.Remove(tree.File) // It may have filled the disk.
		return err
	}
	// The mark comes last, or a crash would make it a deletion.
	if err := l.Mark(path, base); err != nil {
		_ = top.Remove(base.Kind()) // If it stays, a change to it is a conflict.
		return err
	}
	if found, read := readRecord(recordOf(l.reads, path), false); found != nil && read.sameContents(base) {
		return l.ForgetRead(path)
	}
	return nil
}

// Chmod sets the mode of a folder in top.
func Chmod(folder tree.Entry, mode uint32) error {
	fd, err := folder.Open(unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer tree.Close(fd)
	return unix.Fchmod(fd, tree.Permissions(mode))
}

// Remove removes an entry in top, even if the guest has made its folder read-only.
func Remove(e tree.Entry, kind uint32) error {
	if err := e.Remove(kind); !errors.Is(err, unix.EACCES) {
		return err
	}
	parent := tree.Entry{Folder: e.Folder, Name: "."}
	stat, err := parent.Stat()
	if err != nil {
		return err
	}
	if err := Chmod(parent, stat.Bits()|unix.S_IRWXU); err != nil {
		return err
	}
	return errors.Join(e.Remove(kind), Chmod(parent, stat.Bits()))
}
