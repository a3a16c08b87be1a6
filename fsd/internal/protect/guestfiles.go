package protect

import (
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

// maxGuestFiles bounds the files that are remembered. Past it one is forgotten, and then counts as the host's.
const maxGuestFiles = 1 << 16

// guestFiles remembers the configs and config locks that are the guest's own: it made them, and nobody else has
// changed them since. A file's ctime shows that, and also tells it from a later file with the same inode.
type guestFiles struct {
	files map[tree.FileID]guestFile

	// pending are those that the current request may change. Their ctimes are read when it ends.
	pending []pendingFile
}

type guestFile struct {
	class class
	ctime unix.Timespec
}

type pendingFile struct {
	fd    int
	id    tree.FileID
	class class
}

func (g *guestFiles) has(e tree.Entry, c class) bool {
	stat, err := e.Stat()
	return err == nil && g.files[stat.ID()] == guestFile{c, stat.Ctim}
}

func (g *guestFiles) add(stat *tree.Stat, c class) {
	if g.files == nil {
		g.files = map[tree.FileID]guestFile{}
	}
	for id := range g.files {
		if len(g.files) < maxGuestFiles {
			break
		}
		delete(g.files, id)
	}
	g.files[stat.ID()] = guestFile{c, stat.Ctim}
}

// addAfterRequest makes a file count as the guest's own in the state in which the current request leaves it.
func (g *guestFiles) addAfterRequest(e tree.Entry, c class) {
	fd, err := e.Open(unix.O_RDONLY, 0)
	if err != nil {
		return // It is not there yet, or will count as the host's.
	}
	stat, err := tree.Fstat(fd)
	if err != nil {
		tree.Close(fd)
		return
	}
	g.pending = append(g.pending, pendingFile{fd, stat.ID(), c})
}

// forget is for a file that is about to move. It must not count as the guest's own in another repository.
func (g *guestFiles) forget(id tree.FileID) {
	delete(g.files, id)
	for _, f := range g.pending {
		if f.id == id {
			tree.Close(f.fd)
		}
	}
	g.pending = slices.DeleteFunc(g.pending, func(f pendingFile) bool { return f.id == id })
}

// EndRequest must follow each request for which a change was checked. It records the files that are now the guest's.
func (r *Rules) EndRequest() {
	g := &r.guestFiles
	for _, f := range g.pending {
		delete(g.files, f.id)
		stat, err := tree.Fstat(f.fd)
		if err == nil && stat.Nlink > 0 {
			g.add(stat, f.class)
		}
		tree.Close(f.fd)
	}
	g.pending = g.pending[:0]
}

// NoteCreated records that the guest has just created the file e, which is at l.
func (l Location) NoteCreated(e tree.Entry) {
	if l.class(tree.File) == configLock {
		l.rules.guestFiles.addAfterRequest(e, configLock)
	}
}
