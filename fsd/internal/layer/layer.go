// Package layer is where a share in review or tmp mode keeps the guest's changes.
//
// The folder "top" holds what the guest has made or changed, and lies over the host's folder. A mark
// for a path says that the guest has changed or removed the host's file there, and what that file was
// at the time. So a path that is marked and not in top has been deleted. The guest names every path.
package layer

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
	"quoll/schemas/job"
)

// Look describes a file by its contents. If nothing has that name, the State is zero.
func Look(e tree.Entry) (job.State, error) { return Read(e, io.Discard) }

// Read is Look, and sends to the contents that it describes.
func Read(e tree.Entry, to io.Writer) (job.State, error) {
	stat, err := e.Stat()
	if tree.Missing(err) {
		return job.State{}, nil
	} else if err != nil {
		return job.State{}, err
	}
	var contents io.Reader
	switch stat.Kind() {
	case tree.File:
		file, opened, err := e.Read()
		if err != nil {
			return job.State{}, err
		}
		defer file.Close()
		stat, contents = opened, file
	case tree.Link:
		text, err := e.ReadLink()
		if err != nil {
			return job.State{}, err
		}
		contents = bytes.NewReader(text)
	default:
		return job.State{Mode: stat.Kind()}, nil
	}
	sum, state := sha256.New(), job.State{Mode: stat.Kind()}
	if _, err = io.Copy(io.MultiWriter(sum, to), struct{ io.Reader }{contents}); stat.Kind() == tree.File {
		state.Mode |= stat.Bits() & 0o777
	}
	state.Hash = hex.EncodeToString(sum.Sum(nil))
	return state, err
}

// Copy makes to, which must not exist, a copy of a file or a link, and describes what it copied.
// A file that is to be kept gets the time of copying, and is synced. Any other keeps its times.
func Copy(from, to tree.Entry, toKeep bool) (job.State, error) {
	stat, err := from.Stat()
	if err != nil {
		return job.State{}, err
	}
	if stat.Kind() == tree.Link {
		var text strings.Builder
		state, err := Read(from, &text)
		if err != nil {
			return state, err
		}
		return state, unix.Symlinkat(text.String(), to.Folder, to.Name)
	} else if stat.Kind() != tree.File {
		return job.State{}, unix.EPERM
	}
	file, err := to.Create(0o600)
	if err != nil {
		return job.State{}, err
	}
	state, err := Read(from, file)
	fd := int(file.Fd())
	if err = errors.Join(err, unix.Fchmod(fd, state.Mode&0o777)); toKeep {
		return state, errors.Join(err, file.Sync(), file.Close())
	}
	return state, errors.Join(err, tree.SetTimes(fd, [2]unix.Timespec{stat.Atim, stat.Mtim}), file.Close())
}

// A Layer is open.
type Layer struct {
	// Folder holds the others. Its own entries change only if somebody other than the guest's fsd has changed the layer.
	Folder int
	Top    int

	marks   int
	scratch tree.Entry
}

// Open opens the layer in a folder, making what it lacks. Those who use it at one time have different names.
func Open(folder int, user string) (*Layer, error) {
	l := &Layer{Folder: folder, scratch: tree.Entry{Name: user}}
	for name, fd := range map[string]*int{"top": &l.Top, "marks": &l.marks, "scratch": &l.scratch.Folder} {
		_ = unix.Mkdirat(folder, name, 0o755) // If not, it cannot be opened.
		var err error
		if *fd, err = (tree.Entry{Folder: folder, Name: name}).Open(unix.O_RDONLY|unix.O_DIRECTORY, 0); err != nil {
			return nil, fmt.Errorf("opening the changes: %w", err)
		}
	}
	return l, nil
}

// Close leaves Folder open.
func (l *Layer) Close() { tree.Close(l.Top, l.marks, l.scratch.Folder) }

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

func (l *Layer) mark(path []string) tree.Entry {
	sum := sha256.Sum256([]byte(strings.Join(path, "/")))
	return tree.Entry{Folder: l.marks, Name: hex.EncodeToString(sum[:])}
}

// Marked reports whether a path has a mark.
func (l *Layer) Marked(path []string) bool { return l.mark(path).Exists() }

// Mark sets a path's mark, which is "MODE HASH" on one line, and then the path.
func (l *Layer) Mark(path []string, host job.State) error {
	_ = l.scratch.Remove(tree.File) // Left by a crash, if it is there.
	file, err := l.scratch.Create(0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%o %s\n%s", host.Mode, host.Hash, strings.Join(path, "/"))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return l.scratch.MoveTo(l.mark(path), files.Rename_replace)
}

// Unmark removes a path's mark, if it has one.
func (l *Layer) Unmark(path []string) error {
	if err := l.mark(path).Remove(tree.File); !tree.Missing(err) {
		return err
	}
	return nil
}

// Base returns what a path's mark says, or the zero State if it has none.
func (l *Layer) Base(path []string) job.State {
	_, state := readMark(l.mark(path))
	return state
}

// readMark returns no path for a mark that has gone or is damaged. A change there is then a conflict.
func readMark(e tree.Entry) (path []string, host job.State) {
	var contents strings.Builder
	_, _ = Read(e, &contents)
	head, text, _ := strings.Cut(contents.String(), "\n")
	_, _ = fmt.Sscanf(head, "%o %s", &host.Mode, &host.Hash) // A folder has no hash.
	path, _ = tree.Split(text)
	return path, host
}

// EachMark visits every marked path.
func (l *Layer) EachMark(visit func(path []string) error) error {
	return tree.Each(l.marks, func(e tree.Entry) error {
		if path, _ := readMark(e); path != nil {
			return visit(path)
		}
		return nil
	})
}

// CopyUp copies the host's file at a path into top, whole or not at all.
func (l *Layer) CopyUp(path []string, host, top tree.Entry) error {
	_ = l.scratch.Remove(tree.File) // Left by a crash, if it is there.
	state, err := Copy(host, l.scratch, false)
	if err == nil {
		err = l.scratch.MoveTo(top, files.Rename_keep)
	}
	if err != nil {
		return err
	}
	return l.Mark(path, state) // Not before, or a crash would make it a deletion.
}
