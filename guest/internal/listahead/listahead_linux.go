// Package listahead decides when a directory's listing should bring the kernel its entries' attributes, a page of them
// for the cost of one look-up. git and make ask for each file without listing anything, so the server lists a directory
// itself when somebody seems to do that. It trusts the kernel and fsd.
package listahead

import (
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/caller"
	"quoll/guest/internal/fsdclient"
	"quoll/guest/internal/fusemount"
	"quoll/schemas/files"
)

const (
	// bytesPerLookup is how much of a directory's size one look-up is worth listing.
	bytesPerLookup = 4096

	// timeout bounds the wait for a listing, which a change to the directory can hold up.
	timeout = 250 * time.Millisecond

	// An entry takes entryOverhead and its name of a request's pageSize bytes.
	pageSize, entryOverhead = 4096, 152

	// MaxPage is the most entries that one request can take.
	MaxPage = pageSize / entryOverhead
)

// A Dir is what is known of the interest in one directory's entries.
type Dir struct {
	lookups atomic.Int64 // of files that the kernel did not know
	awaited atomic.Pointer[awaitedName]

	// madeAt is in Unix seconds, and is set while the kernel knows all that is in a directory that the guest has made.
	madeAt atomic.Int64
}

// An awaitedName is one whose look-up waits for the listing, which hands it over. The kernel could not take it there.
type awaitedName struct {
	name  string
	found chan files.Found
}

// NoteLookup must follow the look-up of a file that the kernel did not know.
func (d *Dir) NoteLookup() { d.lookups.Add(1) }

// NoteMade says that the guest has just made the directory.
func (d *Dir) NoteMade() { d.madeAt.Store(time.Now().Unix()) }

// NoteStale says that the kernel would have to ask about one of its entries.
func (d *Dir) NoteStale() { d.madeAt.Store(0) }

// WantsAttributes reports whether a page of the listing should have them. Only the first has, until somebody shows an
// interest, and not even that if the kernel has them already.
func (d *Dir) WantsAttributes(isFirstPage bool) bool {
	return d.lookups.Load() > 0 || isFirstPage && time.Since(time.Unix(d.madeAt.Load(), 0)) > fusemount.LongCache
}

// IsDue reports, once, that a directory of a size should be listed before the look-up for which a thread waits.
func (d *Dir) IsDue(size uint64, thread uint32) bool {
	due := max(int64(size/bytesPerLookup), 1)
	// Any other call may hold the directory's lock.
	return d.lookups.CompareAndSwap(due, due+1) && caller.Of(thread).Kind == caller.Stat
}

// A Mounted is a directory in the mount.
type Mounted interface {
	OpenInMountClone(flags uint64) (int, error)
}

// List has the kernel read the directory, and returns what that has found under a name, or the zero Found. If that
// comes too late, it is given to forget.
func (d *Dir) List(dir Mounted, name string, forget func(node, count uint64)) files.Found {
	awaited := &awaitedName{name: name, found: make(chan files.Found, 1)}
	if !d.awaited.CompareAndSwap(nil, awaited) {
		return files.Found{}
	}
	result, gaveUp := make(chan files.Found), make(chan struct{})
	go func() {
		readInKernel(dir)
		d.awaited.Store(nil)
		var found files.Found
		if len(awaited.found) > 0 {
			found = <-awaited.found
		}
		select {
		case result <- found:
		case <-gaveUp:
			forget(found.Node(), 1)
		}
	}()
	select {
	case found := <-result:
		return found
	case <-time.After(timeout):
		close(gaveUp)
		return files.Found{}
	}
}

func readInKernel(dir Mounted) {
	fd, err := dir.OpenInMountClone(unix.O_RDONLY | unix.O_DIRECTORY)
	buffer := make([]byte, pageSize)
	for size := 1; err == nil && size > 0; {
		size, err = unix.Getdents(fd, buffer)
	}
	_ = unix.Close(fd) // It may not be open.
}

// HandOver takes what a listing has found if a look-up waits for that name. The listing must not answer for a name
// that is awaited, even if it was not taken.
func (d *Dir) HandOver(name string, found files.Found) (isAwaited, isTaken bool) {
	awaited := d.awaited.Load()
	if awaited == nil || awaited.name != name {
		return false, false
	}
	select {
	case awaited.found <- found:
		return true, true
	default:
		return true, false
	}
}

// Page returns a name, and those of the following entries that fit in the same request.
func Page(first string, following []fuse.DirEntry) []string {
	names := []string{first}
	room := pageSize - entryOverhead - len(first)
	for _, entry := range following {
		room -= entryOverhead + len(entry.Name)
		if room <= 0 {
			break
		}
		names = append(names, entry.Name)
	}
	return names
}

// A Kept is a directory's listing, until the kernel has read to its end.
type Kept struct {
	Entries []fuse.DirEntry

	// Version is that of the shares before the host was asked, or zero if some entries may be private.
	Version fsdclient.Version

	// GaveAttributes says that the kernel has had those of every entry.
	GaveAttributes bool
}
