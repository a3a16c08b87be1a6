package sidecar

import (
	"bufio"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// The log is a gob stream of records. A stream cannot be continued by a later encoder, so the log is written anew
// at the first change after each start, and whenever most of it is out of date.

// spareRecords is how many out-of-date records a log may have in any case.
const spareRecords = 1 << 14

type action uint8

const (
	setAction action = iota
	removeAction
	renameAction
	exchangeAction
)

// A record is one change. Its fields are the format of what kept VMs have stored.
type record struct {
	Action   action
	Path, To []string

	// These are for setAction.
	HasPath bool
	ID      uint64
	Attrs   Attrs
}

type log struct {
	// path is empty if nothing is to be stored.
	path string

	file    *os.File // nil until the first change, and after a failure
	encoder *gob.Encoder
	records int64
	isDirty bool
}

// Open returns the Store that is kept in a file, which need not exist. With an empty path it is kept in memory only.
func Open(path string) *Store {
	s := &Store{log: log{path: path}}
	if file, err := os.Open(path); err == nil {
		s.replay(file)
		_ = file.Close() // It was only read.
	}
	return s
}

// replay stops at the first record that is not whole.
func (s *Store) replay(stored io.Reader) {
	files := map[uint64]*File{}
	decoder := gob.NewDecoder(bufio.NewReader(stored))
	for {
		var r record
		if decoder.Decode(&r) != nil {
			return
		}
		if r.Action != setAction {
			s.move(r)
			continue
		}
		if files[r.ID] == nil {
			files[r.ID] = &File{id: r.ID}
		}
		s.lastID = max(s.lastID, r.ID)
		s.set(files[r.ID], r.Attrs, r.Path, r.HasPath)
	}
}

// append must come before the change is made.
func (s *Store) append(r record) syscall.Errno {
	l := &s.log
	if l.path == "" {
		return 0
	}
	var err error
	if l.file == nil || l.records > 2*s.names.Load()+spareRecords {
		err = s.rewrite()
	}
	if err == nil {
		l.records++
		l.isDirty = true
		err = l.encoder.Encode(r)
	}
	if err == nil {
		return 0
	}
	l.close()
	if errors.Is(err, syscall.ENOSPC) {
		return syscall.ENOSPC
	}
	return syscall.EIO
}

func (l *log) close() {
	if l.file != nil {
		_ = l.file.Close() // Each write has reported its own error.
		l.file = nil
	}
}

// rewrite replaces the log with one that has a record for each name, whole or not at all.
func (s *Store) rewrite() error {
	l := &s.log
	l.close()
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return err
	}
	// No share's log has such a name, since each starts with an escaped slash.
	file, err := os.Create(filepath.Join(filepath.Dir(l.path), "new"+filepath.Base(l.path)))
	if err != nil {
		return err
	}
	l.file, l.encoder, l.records = file, gob.NewEncoder(file), 0
	s.root.each(nil, func(path []string, f *File) {
		if err == nil {
			l.records++
			err = l.encoder.Encode(record{Action: setAction, Path: path, HasPath: true, ID: f.id, Attrs: f.attrs})
		}
	})
	if err != nil {
		return err
	}
	if l.records > 0 {
		if err := file.Sync(); err != nil {
			return err
		}
	}
	return os.Rename(file.Name(), l.path)
}

// Sync returns once every change so far is on the disk.
func (s *Store) Sync() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.log.file == nil || !s.log.isDirty {
		return nil
	}
	s.log.isDirty = false
	return s.log.file.Sync()
}
