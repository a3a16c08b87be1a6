// Package sidecar keeps what a guest has set on a share's files and the host must not or cannot have: owners, setuid
// and setgid bits, modes that would lock fsd out, extended attributes, and the times of what fsd cannot touch. The
// guest sees them as if they were the files' own. They are kept by path, in a log on the guest's disk.
//
// A path is the names from the share's root. It comes from the guest's kernel, which is trusted.
package sidecar

import (
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	// maxNames bounds the paths that have attributes here, and maxXattrBytes all the extended attributes together.
	// Past either, the change fails with ENOSPC.
	maxNames      = 1 << 20
	maxXattrBytes = 256 << 20
)

// A File has the attributes of one file, which may have several names or none. Its Store's mutex guards it.
type File struct {
	attrs Attrs
	id    uint64
	names int
}

// An entry is a path that has a File, or that leads to one.
type entry struct {
	file     *File
	children map[string]*entry
}

// A Store is the attributes of one share.
type Store struct {
	names atomic.Int64

	mu         sync.Mutex
	root       entry
	lastID     uint64
	xattrBytes int
	log        log
}

// IsEmpty reports whether no path has attributes. A caller then need not work out any path.
func (s *Store) IsEmpty() bool { return s.names.Load() == 0 }

// find returns nil if there is no entry, unless it is to make one.
func (s *Store) find(path []string, makes bool) *entry {
	e := &s.root
	for _, name := range path {
		child := e.children[name]
		if child == nil && !makes {
			return nil
		}
		if child == nil {
			child = &entry{}
			if e.children == nil {
				e.children = map[string]*entry{}
			}
			e.children[name] = child
		}
		e = child
	}
	return e
}

// Find returns the File at a path, or nil if it has none for that kind of file.
func (s *Store) Find(path []string, kind uint32) *File {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.find(path, false); e != nil && e.file != nil && e.file.attrs.Kind == kind {
		return e.file
	}
	return nil
}

// Get returns a file's attributes, or the zero Attrs for a nil File.
func (s *Store) Get(f *File) Attrs {
	if f == nil {
		return Attrs{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return f.attrs
}

// Set gives a file its attributes, and a name unless hasPath is false. For a nil File it returns a new one.
func (s *Store) Set(f *File, attrs Attrs, path []string, hasPath bool) (*File, syscall.Errno) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f == nil {
		s.lastID++
		f = &File{id: s.lastID}
	}
	if s.names.Load() >= maxNames && f.names == 0 ||
		s.xattrBytes+attrs.xattrBytes()-f.attrs.xattrBytes() > maxXattrBytes {
		return f, syscall.ENOSPC
	}
	if hasPath || f.names > 0 {
		change := record{Action: setAction, ID: f.id, Attrs: attrs, Path: path, HasPath: hasPath}
		if errno := s.append(change); errno != 0 {
			return f, errno
		}
	}
	s.set(f, attrs, path, hasPath)
	return f, 0
}

func (s *Store) set(f *File, attrs Attrs, path []string, hasPath bool) {
	if f.names > 0 {
		s.xattrBytes += attrs.xattrBytes() - f.attrs.xattrBytes()
	}
	f.attrs = attrs
	if !hasPath {
		return
	}
	if e := s.find(path, true); e.file != f {
		s.dropName(e.file)
		e.file = f
		s.names.Add(1)
		f.names++
		if f.names == 1 {
			s.xattrBytes += attrs.xattrBytes()
		}
	}
}

func (s *Store) dropName(f *File) {
	if f == nil {
		return
	}
	s.names.Add(-1)
	f.names--
	if f.names == 0 {
		s.xattrBytes -= f.attrs.xattrBytes()
	}
}

// Remove forgets a path and all under it.
func (s *Store) Remove(path []string) { s.follow(record{Action: removeAction, Path: path}) }

// Rename follows a rename.
func (s *Store) Rename(from, to []string, exchanges bool) {
	change := record{Action: renameAction, Path: from, To: to}
	if exchanges {
		change.Action = exchangeAction
	}
	s.follow(change)
}

// follow cannot fail, since the host has made the change. What the log lacks is in it once it can be written again.
func (s *Store) follow(change record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.find(change.Path, false) != nil || change.To != nil && s.find(change.To, false) != nil {
		_ = s.append(change)
		s.move(change)
	}
}

func (s *Store) move(change record) {
	if len(change.Path) == 0 || change.Action != removeAction && len(change.To) == 0 {
		return
	}
	moved := s.root.take(change.Path)
	if change.Action == removeAction {
		moved.each(nil, func(_ []string, f *File) { s.dropName(f) })
		return
	}
	replaced := s.root.take(change.To)
	if moved != nil {
		*s.find(change.To, true) = *moved
	}
	if change.Action == renameAction {
		replaced.each(nil, func(_ []string, f *File) { s.dropName(f) })
	} else if replaced != nil {
		s.find(change.Path, true).replace(replaced, s)
	}
}

// replace drops what e has, which is nothing unless one end of an exchange was under the other.
func (e *entry) replace(with *entry, s *Store) {
	e.each(nil, func(_ []string, f *File) { s.dropName(f) })
	*e = *with
}

// take removes and returns the entry at a path, or nil. The entries that only led to it go too.
func (e *entry) take(path []string) *entry {
	child := e.children[path[0]]
	if child == nil {
		return nil
	}
	taken := child
	if len(path) > 1 {
		taken = child.take(path[1:])
	}
	if len(path) == 1 || child.file == nil && len(child.children) == 0 {
		delete(e.children, path[0])
	}
	return taken
}

// each visits every File at or under an entry, which may be nil.
func (e *entry) each(path []string, visit func([]string, *File)) {
	if e == nil {
		return
	}
	if e.file != nil {
		visit(path, e.file)
	}
	for name, child := range e.children {
		child.each(append(path[:len(path):len(path)], name), visit)
	}
}
