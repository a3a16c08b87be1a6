package guard

import (
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

// maxAuthored bounds the files that are remembered. Past it one is forgotten, and then counts as the host's.
const maxAuthored = 1 << 16

// An authorship remembers the configs and config locks that are the guest's own: it made them, and nobody else has
// changed them since. A file's time of change shows that, and also tells it from a later file with the same inode.
type authorship struct {
	files map[tree.FileID]authoredFile

	// changing are those that the request in hand may change.
	changing []changingFile
}

type authoredFile struct {
	class   class
	changed unix.Timespec
}

type changingFile struct {
	fd    int
	id    tree.FileID
	class class
}

func (a *authorship) has(e tree.Entry, c class) bool {
	stat, err := e.Stat()
	return err == nil && a.files[stat.ID()] == authoredFile{c, stat.Ctim}
}

func (a *authorship) add(stat *tree.Stat, c class) {
	if a.files == nil {
		a.files = map[tree.FileID]authoredFile{}
	}
	for id := range a.files {
		if len(a.files) < maxAuthored {
			break
		}
		delete(a.files, id)
	}
	a.files[stat.ID()] = authoredFile{c, stat.Ctim}
}

// keep has a file count as the guest's own in the state in which this request leaves it.
func (a *authorship) keep(e tree.Entry, c class) {
	fd, err := e.Open(unix.O_RDONLY, 0)
	if err != nil {
		return // It is not there yet, or will count as the host's.
	}
	stat, err := tree.Describe(fd)
	if err != nil {
		tree.Close(fd)
		return
	}
	a.changing = append(a.changing, changingFile{fd, stat.ID(), c})
}

// forget is for a file that is about to move. It must not carry its standing into another repository.
func (a *authorship) forget(id tree.FileID) {
	delete(a.files, id)
	a.changing = slices.DeleteFunc(a.changing, func(f changingFile) bool {
		if f.id == id {
			tree.Close(f.fd)
		}
		return f.id == id
	})
}

// EndRequest must follow each request for which a change was judged.
func (r *Rules) EndRequest() {
	a := &r.authorship
	for _, f := range a.changing {
		delete(a.files, f.id)
		stat, err := tree.Describe(f.fd)
		if err == nil && stat.Nlink > 0 {
			a.add(stat, f.class)
		}
		tree.Close(f.fd)
	}
	a.changing = a.changing[:0]
}

// Made notes that the guest has just created the file e, which is at p.
func (p Place) Made(e tree.Entry) {
	if p.class(tree.File) == configLock {
		p.rules.authorship.keep(e, configLock)
	}
}
